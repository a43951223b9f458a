"""The results that users hold, and the file that keeps them."""
