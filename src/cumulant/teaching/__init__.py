"""The methods on view: solvers side by side, and Newton's method on a function of your own."""
