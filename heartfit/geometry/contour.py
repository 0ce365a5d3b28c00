"""Closed contours in space, as (N, 3) points in order, whose last point is joined to the first."""

import numpy as np
from scipy.spatial.distance import cdist

from heartfit.geometry.arrays import normalize_vectors

CONTOUR_POINT_COUNT = 48
CONTOUR_ANGLES = np.linspace(0, 2 * np.pi, CONTOUR_POINT_COUNT, endpoint=False)
SPLINE_POINTS_PER_SPAN = 8


def build_plane_axes(normal: np.ndarray) -> np.ndarray:
    """Return (2, 3) orthonormal axes whose cross product is the unit vector `normal` (3,)."""
    reference = np.eye(3)[np.abs(normal).argmin()]
    first_axis = normalize_vectors(reference - normal * (reference @ normal))
    return np.array([first_axis, np.cross(normal, first_axis)])


def build_radial_directions(plane_axes: np.ndarray) -> np.ndarray:
    """Return the (..., CONTOUR_POINT_COUNT, 3) unit vectors at `CONTOUR_ANGLES` in planes with axes (..., 2, 3)."""
    return np.column_stack([np.cos(CONTOUR_ANGLES), np.sin(CONTOUR_ANGLES)]) @ plane_axes


def smooth_radii(radii: np.ndarray, harmonic_count: int) -> np.ndarray:
    """Keep the mean and the first `harmonic_count` harmonics of radii (..., CONTOUR_POINT_COUNT)."""
    return np.fft.irfft(np.fft.rfft(radii)[..., : harmonic_count + 1], CONTOUR_POINT_COUNT)


def compute_vector_area(contour: np.ndarray) -> np.ndarray:
    """Return the (3,) normal of the plane onto which a contour projects largest, with that area as its length."""
    offsets = contour - contour.mean(axis=0)
    return np.cross(offsets, np.roll(offsets, -1, axis=0)).sum(axis=0) / 2


def compute_perimeter(contour: np.ndarray) -> float:
    """Return the length of a contour."""
    return float(np.linalg.norm(contour - np.roll(contour, 1, axis=0), axis=1).sum())


def find_longest_chord(contour: np.ndarray) -> np.ndarray:
    """Return the (2, 3) points of a contour that are farthest apart."""
    distances = cdist(contour, contour)
    return contour[list(np.unravel_index(distances.argmax(), distances.shape))]


def interpolate_closed_spline(control_points: np.ndarray) -> np.ndarray:
    """Return the contour of the uniform periodic cubic spline through (N, 3) control points, as Slicer draws it."""
    count = len(control_points)
    # The spline's B-spline coefficients solve a circulant system.
    identity = np.eye(count)
    system = (4 * identity + np.roll(identity, 1, axis=0) + np.roll(identity, -1, axis=0)) / 6
    coefficients = np.linalg.solve(system, control_points)
    t = np.linspace(0, 1, SPLINE_POINTS_PER_SPAN, endpoint=False)
    basis = np.array([(1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, -3 * t**3 + 3 * t**2 + 3 * t + 1, t**3]).T / 6
    spans = coefficients[(np.arange(count)[:, None] + np.arange(-1, 3)) % count]
    return (basis @ spans).reshape(-1, 3)
