"""Concentric balls, as inputs with a known answer for fusion and postprocessing."""

import numpy as np

SHAPE = (32, 32, 32)
CENTER_DISTANCES = np.linalg.norm(np.indices(SHAPE) - 15.5, axis=0)


def build_ball(radius):
    """Return uint8 labels that are 1 within `radius` voxels of the center."""
    return (radius > CENTER_DISTANCES).astype(np.uint8)


def compute_ball_radius(probabilities):
    """Return the radius of a ball with the volume in which channel 1 is the most probable."""
    return np.cbrt(np.sum(probabilities.argmax(axis=0) == 1) * 3 / 4 / np.pi)
