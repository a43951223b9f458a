"""Priors, and the Laplace approximation to the posterior."""
