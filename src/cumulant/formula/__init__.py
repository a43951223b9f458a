"""Text to terms, terms to frozen state (levels, knots, centres), and columns to a design block."""
