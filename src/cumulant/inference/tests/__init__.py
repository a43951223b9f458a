"""Tests and confidence limits."""
