"""Checks of a model against its rows."""
