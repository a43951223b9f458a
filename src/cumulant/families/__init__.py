"""Families and links: plain NumPy on one block of rows."""
