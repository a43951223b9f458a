"""Random effects and smooths: penalties whose strengths the Laplace evidence chooses."""
