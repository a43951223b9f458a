"""A model's mean as one expression of SQL."""
