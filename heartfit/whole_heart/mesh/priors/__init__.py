"""Shape priors of the mesh fit."""
