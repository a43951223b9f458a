"""The pass over the rows, the objective built on it, and the way from a start to a maximum."""
