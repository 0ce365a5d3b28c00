"""Trains and evaluates the models of the whole-heart pipeline."""
