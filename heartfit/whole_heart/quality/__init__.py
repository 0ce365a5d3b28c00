"""Checks of a whole-heart result."""
