"""Blocks of the model matrix X, whatever their storage, and the products X b, X'r and X'WX."""
