"""Training and evaluation of short-axis models."""
