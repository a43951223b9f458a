"""Fitting a model again: with other terms or options, or to some of its rows."""
