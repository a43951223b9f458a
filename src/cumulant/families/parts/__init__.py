"""Families made of parts: a law for the response, with any extra zeros, and any censoring."""
