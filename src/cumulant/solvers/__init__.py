"""From an objective to its minimum: one driver loop, and a file for each method."""
