"""Training of the coarse network, which labels a whole heart without an atlas."""
