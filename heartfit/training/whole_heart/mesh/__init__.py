"""Training of the whole-heart mesh model."""
