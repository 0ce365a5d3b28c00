"""Scans, and arrays on grids: modality, filtering and interpolation.

A name that ends in `_3xn` takes or returns points with the coordinate first, (3, ...), which is faster for many
points. All other points have the shape (..., 3).
"""
