"""The methods of `Fit`, by topic. Each is a function here, which the class takes as its own."""
