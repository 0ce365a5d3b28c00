"""Ellipsoidal ventricles with an incompressible LV wall, whose strain is known exactly.

The long axis shortens toward the apex by the factor s, and the cavity loses the fraction k of its volume. A point at
the radius r, where the endocardium has the radius a, moves to sqrt((r^2 - k a^2) / s). This preserves volume.
"""

from dataclasses import dataclass

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.myocardium.phantom import HEART_AXES, SHAPE, SPACING_MM, simulate_bright_blood_image
from heartfit.structures import LV, LV_WALL, RV, RV_WALL
from Testing.myocardium.helpers import compute_voxel_positions

# Each half ellipsoid's center along x, radius and length at end diastole, in mm.
ELLIPSOIDS = {LV.label: (0, 26, 80), LV_WALL.label: (0, 34, 88), RV.label: (22, 38, 72), RV_WALL.label: (22, 41, 75)}
APEX_DEPTH_MM = ELLIPSOIDS[LV_WALL.label][2]
SYSTOLE_FRACTION = 0.4
_STEPS = HEART_AXES[::-1] * np.array(SPACING_MM)[:, None]
GRID = Grid(SHAPE, 5 * HEART_AXES[2] - np.array([0, 0.5, 0.42]) * SHAPE @ _STEPS, _STEPS)


def compute_radii_squared(label, depths_mm):
    _, radius_mm, length_mm = ELLIPSOIDS[label]
    return radius_mm**2 * np.maximum(1 - (depths_mm / length_mm) ** 2, 0)


@dataclass(frozen=True)
class Contraction:
    """One phase: the fraction of the cavity's volume that is ejected, and that by which the long axis is shorter."""

    ejected_fraction: float = 0.0
    shortening: float = 0.0

    def generate_labels(self, grid=GRID):
        x, y, z = np.moveaxis(compute_voxel_positions(grid) @ HEART_AXES.T, -1, 0)
        length_ratio = 1 - self.shortening
        z = APEX_DEPTH_MM + (z - APEX_DEPTH_MM) / length_ratio
        radii_squared = x**2 + y**2 + 1e-9
        scales = np.sqrt(length_ratio + self.ejected_fraction * compute_radii_squared(LV.label, z) / radii_squared)
        masks = [
            (z >= 0) & ((scales * x - center_x) ** 2 + (scales * y) ** 2 < compute_radii_squared(label, z))
            for label, (center_x, _, _) in ELLIPSOIDS.items()
        ]
        return np.select(masks, list(ELLIPSOIDS)).astype(np.uint8)

    def compute_radii_mm(self, levels):
        """Return the endocardial and epicardial radii of the tissue at fractions of the diastolic cavity's length."""
        depths_mm = np.asarray(levels) * ELLIPSOIDS[LV.label][2]
        radii_squared = np.array([compute_radii_squared(label, depths_mm) for label in (LV.label, LV_WALL.label)])
        return np.sqrt((radii_squared - self.ejected_fraction * radii_squared[0]) / (1 - self.shortening))

    def compute_strains(self):
        """Return the circumferential and radial strain in %, over the middle half of the LV."""
        levels = np.linspace(0.25, 0.75, 101)
        radii_mm, diastolic_radii_mm = self.compute_radii_mm(levels), Contraction().compute_radii_mm(levels)
        thickness_ratios = np.diff(radii_mm, axis=0) / np.diff(diastolic_radii_mm, axis=0)
        return 100 * np.mean(radii_mm / diastolic_radii_mm - 1), 100 * np.mean(thickness_ratios - 1)


def build_cycle(systole, frame_count):
    """Return each frame's `Contraction`: half a cosine from end diastole to `systole`, and half a cosine back."""
    angles = np.interp(np.arange(frame_count) / frame_count, (0, SYSTOLE_FRACTION, 1), (0, np.pi, 2 * np.pi))
    return [
        Contraction(amplitude * systole.ejected_fraction, amplitude * systole.shortening)
        for amplitude in (1 - np.cos(angles)) / 2
    ]


def simulate_cine(contractions):
    rng = np.random.default_rng(0)
    voxels = [simulate_bright_blood_image(contraction.generate_labels(), GRID, rng) for contraction in contractions]
    return Scan(np.array(voxels), GRID, oriented=True)
