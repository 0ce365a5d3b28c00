"""A label map of a left heart and its great vessels, whose cross sections are known from their formulas.

In the phantom's own LPS coordinates, the aortic annulus is at the origin. The aorta rises along z, turns backward in
a semicircle and descends. Its root has three sinuses and a waist, and its bend has an aneurysm.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.distance import pdist

from heartfit.geometry.grid import Grid
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import AORTA, APPENDAGE, ARCH, LA, LV, RV, TRUNK, VEINS

STRUCTURES = (LV, RV, LA, AORTA, TRUNK, ARCH, VEINS, APPENDAGE)
BOX_MM = np.array([[-45, -62, -62], [45, 106, 108]])
STRAIGHT_LENGTH_MM = 35
BEND_RADIUS_MM = 42
DESCENDING_END_MM = -55
# Distances from the annulus, along the centerline.
SINUS_POSITION_MM = 10
JUNCTION_POSITION_MM = 22
ARCH_POSITION_MM = 85
TRUNK_DIAMETER_MM = 27
ATRIUM_CENTER_MM = np.array([0, 45, -8])
ATRIUM_RADIUS_MM = 22
ORIFICE_DISTANCE_MM = 25
# By site: the label beyond the orifice, its direction from the atrium's center, and its two semiaxes in mm.
ORIFICES = {
    "mitral_annulus": (LV, (0, 0, -1), (20, 15)),
    "laa_ostium": (APPENDAGE, (0, 0, 1), (11.5, 8.5)),
    "left_superior_vein_ostium": (VEINS, (1, 0, 0.75), (9, 7)),
    "left_inferior_vein_ostium": (VEINS, (1, 0, -0.15), (8, 6)),
    "right_superior_vein_ostium": (VEINS, (-1, 0, 0.75), (9.5, 8)),
    "right_inferior_vein_ostium": (VEINS, (-1, 0, -0.15), (8, 7)),
}
ANGLES = np.linspace(0, 2 * np.pi, 360, endpoint=False)


@dataclass(frozen=True, eq=False)
class VesselPhantom:
    """The phantom in a scan. Its point p lies at `scale * p @ rotation`; the other lengths are before scaling."""

    spacing_mm: tuple[float, float, float] = (1.5, 1.5, 1.5)
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    offset_mm: tuple[float, float, float] = (0.13, 0.21, 0.37)
    scale: float = 1.0
    sinus_diameter_mm: float = 34
    aneurysm_diameter_mm: float = 50
    aneurysm_position_mm: float = 58

    @cached_property
    def result(self):
        """A result with the label at each voxel's center, on an axial grid."""
        corners = self.to_scan(np.stack(np.meshgrid(*BOX_MM.T), axis=-1).reshape(-1, 3))
        shape = tuple((np.ptp(corners, axis=0)[::-1] / self.spacing_mm).astype(int).tolist())
        grid = Grid(shape, corners.min(axis=0) + self.offset_mm, np.diag(self.spacing_mm)[:, ::-1].astype(float))
        points = grid.to_world(np.indices(shape).reshape(3, -1).T) @ self.rotation.T / self.scale
        is_in_box = ((points > BOX_MM[0]) & (points < BOX_MM[1])).all(axis=1)
        labels = np.zeros(len(points), np.uint8)
        labels[is_in_box] = self._label_points(points[is_in_box])
        frames = (Frame(0, labels.reshape(shape)),)
        return Result(grid=grid, frames=frames, structures=STRUCTURES, pipeline=Pipeline.LABELS)

    @cached_property
    def expected_values(self):
        """The true value of each measurement key."""
        positions_mm = np.arange(0, 160, 0.5)
        diameters_mm = np.array([pdist(self._compute_contour(position)[::3]).max() for position in positions_mm])
        middle_mm = (JUNCTION_POSITION_MM + ARCH_POSITION_MM) / 2
        values = {
            "aorta_sinus_diameter": diameters_mm[positions_mm < JUNCTION_POSITION_MM].max(),
            "aorta_junction_diameter": np.interp(JUNCTION_POSITION_MM, positions_mm, diameters_mm),
            "aorta_ascending_diameter": np.interp(middle_mm, positions_mm, diameters_mm),
            "aorta_descending_diameter": 2 * self._compute_radii(np.array(200), 0),
            "aorta_max_diameter": diameters_mm.max(),
            "aorta_max_position": positions_mm[diameters_mm.argmax()],
            "trunk_diameter": TRUNK_DIAMETER_MM,
        }
        unit_circle = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
        contours = {site: unit_circle * semiaxes_mm for site, (_, _, semiaxes_mm) in ORIFICES.items()}
        for site, contour in {"aortic_annulus": self._compute_contour(0), **contours}.items():
            (x, y), (next_x, next_y) = contour.T, np.roll(contour, -1, axis=0).T
            values[f"{site}_area"] = self.scale * (x * next_y - y * next_x).sum() / 2
            if site.endswith("annulus"):
                values[f"{site}_perimeter"] = np.hypot(next_x - x, next_y - y).sum()
            else:
                values[f"{site}_diameter"] = pdist(contour).max()
        return {key: float(self.scale * value) for key, value in values.items()}

    def to_scan(self, points):
        """Convert the phantom's own coordinates (..., 3) to the scan's."""
        return self.scale * np.asarray(points) @ self.rotation

    def _compute_radii(self, positions_mm, angles):
        """The annulus is oval and the sinuses have three lobes."""
        diameters_by_position = {
            0: 24,
            SINUS_POSITION_MM: self.sinus_diameter_mm,
            JUNCTION_POSITION_MM: 28,
            40: 31,
            ARCH_POSITION_MM: 30,
            150: 24,
            400: 24,
        }
        profile = PchipInterpolator(list(diameters_by_position), list(diameters_by_position.values()))
        positions_mm = np.maximum(positions_mm, 0)
        bulge = np.cos(np.clip((positions_mm - self.aneurysm_position_mm) / 32, -1, 1) * np.pi / 2) ** 2
        excess_mm = max(self.aneurysm_diameter_mm - profile(self.aneurysm_position_mm), 0)
        ovality = 0.12 * np.clip(1 - positions_mm / SINUS_POSITION_MM, 0, 1)
        lobes = 0.06 * np.sin(np.pi * np.clip(positions_mm / JUNCTION_POSITION_MM, 0, 1))
        shape = 1 + ovality * np.cos(2 * angles) + lobes * np.cos(3 * angles)
        return shape * (profile(positions_mm) + excess_mm * bulge) / 2

    def _compute_contour(self, position_mm):
        radii_mm = self._compute_radii(np.array(position_mm), ANGLES)
        return radii_mm[:, None] * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])

    def _label_points(self, points):
        x, y, z = points.T
        labels = np.zeros(len(points), np.uint8)
        offsets = points - ATRIUM_CENTER_MM
        labels[np.linalg.norm(offsets, axis=1) < ATRIUM_RADIUS_MM] = LA.label
        for structure, direction, (long_mm, short_mm) in ORIFICES.values():
            axis = np.divide(direction, np.linalg.norm(direction))
            depths_mm = offsets @ axis - ORIFICE_DISTANCE_MM
            # The lumen widens into the atrium, and beyond the mitral annulus also into the ventricle.
            flare = 1 + 0.02 * np.minimum(np.abs(depths_mm) if structure is LV else np.maximum(-depths_mm, 0), 8)
            is_inside = np.hypot(offsets[:, 1] / long_mm, offsets @ np.cross(axis, (0, 1, 0)) / short_mm) < flare
            labels[is_inside & (depths_mm > -15) & (depths_mm <= 0)] = LA.label
            labels[is_inside & (depths_mm > 0) & (depths_mm < 14)] = structure.label

        is_in_trunk = np.hypot(x, y + 44) < TRUNK_DIAMETER_MM / 2
        labels[is_in_trunk & (z > -20) & (z < 35)] = TRUNK.label
        labels[is_in_trunk & (z > -40) & (z <= -20)] = RV.label

        bend_y, bend_z = BEND_RADIUS_MM - y, z - STRAIGHT_LENGTH_MM
        bend_length_mm = np.pi * BEND_RADIUS_MM
        positions_mm = STRAIGHT_LENGTH_MM + np.select(
            [bend_z > 0, bend_y > 0], [BEND_RADIUS_MM * np.arctan2(bend_z, bend_y), bend_z], bend_length_mm - bend_z
        )
        outward_mm = np.hypot(bend_y, np.maximum(bend_z, 0)) - BEND_RADIUS_MM
        is_in_aorta = np.hypot(x, outward_mm) < self._compute_radii(positions_mm, np.arctan2(outward_mm, x))
        is_in_aorta &= (positions_mm > -25) & (z > DESCENDING_END_MM)
        aortic_labels = np.select(
            [positions_mm < 0, positions_mm < ARCH_POSITION_MM], [LV.label, AORTA.label], ARCH.label
        )
        return np.where(is_in_aorta, aortic_labels, labels)
