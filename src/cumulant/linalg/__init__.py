"""Symmetric matrices and their factorisations. No other folder knows how they are stored."""
