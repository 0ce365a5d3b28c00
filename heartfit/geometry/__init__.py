"""Grids, meshes, subdivision and shape models, in millimeters. Points have the shape (..., 3)."""
