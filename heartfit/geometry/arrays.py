"""Small array operations that the geometric algorithms share."""

import numpy as np


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot products (...) of two broadcastable arrays of vectors (..., D)."""
    return np.einsum("...i,...i->...", first, second)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors (..., D) to unit length. A zero vector remains zero."""
    return vectors / np.sqrt(dot(vectors, vectors) + np.finfo(np.float32).tiny)[..., None]


def expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List every integer of every `range(start, stop)`.

    Args:
        starts: (N,) integers.
        stops: (N,) integers, none less than its start.

    Returns:
        Two arrays of length `sum(stops - starts)`: the index of the range, and the integer.
    """
    lengths = stops - starts
    range_indices = np.arange(len(lengths)).repeat(lengths)
    values = np.arange(len(range_indices)) - (lengths.cumsum() - stops)[range_indices]
    return range_indices, values


def build_ray_directions(normals: np.ndarray, ray_count: int) -> np.ndarray:
    """Return (..., ray_count, 3) evenly spaced unit vectors at right angles to the unit `normals` (..., 3)."""
    first = normalize_vectors(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=-1)]))
    second = np.cross(normals, first)
    angles = np.linspace(0, 2 * np.pi, ray_count, endpoint=False)[:, None]
    return np.cos(angles) * first[..., None, :] + np.sin(angles) * second[..., None, :]
