"""Training of the whole-heart network."""
