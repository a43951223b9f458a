"""Results for people to read: summaries, plots and reports."""
