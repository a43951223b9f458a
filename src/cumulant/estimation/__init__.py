"""The way from rows to an estimate: the basis, a start, the solver, and what can go wrong."""
