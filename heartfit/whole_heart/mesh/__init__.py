"""The whole-heart mesh model and its fit."""
