"""Trains models on labeled cases and evaluates them."""
