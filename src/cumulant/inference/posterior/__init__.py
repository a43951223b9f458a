"""Checks and comparisons of posteriors."""
