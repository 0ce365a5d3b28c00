"""The continuous medial representation, its priors and its solver."""
