"""Standard errors that do not trust the family's variance."""
