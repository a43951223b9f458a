"""Priors, the posterior and its evidence."""
