"""The control mesh from which training starts: an idealized pair of ventricles, in heart coordinates.

It is built in rows from base to apex. Each row crosses the U-shaped seam twice and contains an arc of every
sheet. The last row is the bottom of the U; below it, rings close the LV.
"""

import itertools
from typing import NamedTuple

import numpy as np

from heartfit.myocardium.cmrep.skeleton import LV_SHEET, RV_SHEET, SEPTAL_SHEET, Skeleton


class TemplateRow(NamedTuple):
    """One row of control points. An RV half angle of 0 marks the bottom of the seam, where RV and septum coincide."""

    depth_mm: float
    mid_wall_radius_mm: float
    septal_half_angle_degrees: float
    rv_half_angle_degrees: float
    lv_segment_count: int
    septal_segment_count: int
    rv_segment_count: int


ROWS = (
    TemplateRow(0, 28.0, 62, 115, 18, 9, 18),
    TemplateRow(8, 29.0, 62, 116, 19, 10, 19),
    TemplateRow(16, 29.0, 62, 116, 18, 9, 18),
    TemplateRow(24, 28.5, 61, 115, 19, 10, 17),
    TemplateRow(32, 27.5, 60, 114, 18, 9, 16),
    TemplateRow(40, 26.0, 58, 113, 17, 8, 15),
    TemplateRow(47, 24.5, 55, 112, 18, 7, 14),
    TemplateRow(54, 22.5, 51, 112, 17, 6, 11),
    TemplateRow(60, 20.5, 43, 112, 16, 5, 8),
    TemplateRow(65, 18.5, 26, 0, 17, 3, 3),
)
# (depth in mm, ring radius in mm, point count)
APICAL_RINGS = ((71, 15.5, 17), (76.5, 11.5, 13), (80.5, 6.0, 7), (82, 0.0, 1))
# Medial radii R, which are half the wall thickness.
LV_RADIUS_MM = 4.0
SEAM_RADIUS_MM = 4.6
RV_RADIUS_MM = 1.5
SEAM_DENSIFICATION = 0.3
IDEAL_LANDMARKS = np.array([[13, 25, 5], [13, -25, 5], [28, 0, 5], [-28, 0, 5], [53, 0, 5], [0, 0, 75.0]])


def build_ideal_heart() -> tuple[Skeleton, np.ndarray]:
    """Build the skeleton and its (N, 4) control points. They are close to a valid model, but are not valid yet."""
    points: list[tuple[float, ...]] = []

    def add_points(x: np.ndarray, y: np.ndarray, depth_mm: float, medial_radius_mm: float) -> list[int]:
        first_index = len(points)
        points.extend((*point, depth_mm, medial_radius_mm) for point in zip(x, y, strict=True))
        return list(range(first_index, len(points)))

    def add_arc(radius_mm: float, angles: np.ndarray, depth_mm: float, medial_radius_mm: float) -> list[int]:
        return add_points(radius_mm * np.cos(angles), radius_mm * np.sin(angles), depth_mm, medial_radius_mm)

    arcs: dict[int, list[list[int]]] = {LV_SHEET: [], SEPTAL_SHEET: [], RV_SHEET: []}
    for row in ROWS:
        radius_mm = row.mid_wall_radius_mm
        septal_angle, rv_angle = np.radians([row.septal_half_angle_degrees, row.rv_half_angle_degrees])
        seam_x = radius_mm * np.cos(septal_angle)
        seam_y = radius_mm * np.sin(septal_angle)
        inferior, anterior = add_points(np.full(2, seam_x), np.array([-seam_y, seam_y]), row.depth_mm, SEAM_RADIUS_MM)
        lv_angles = np.pi + (np.pi - septal_angle) * _sample_arc_parameters(row.lv_segment_count)
        lv_free_wall = add_arc(radius_mm, lv_angles, row.depth_mm, LV_RADIUS_MM)
        septal_angles = septal_angle * _sample_arc_parameters(row.septal_segment_count)
        if rv_angle:
            septum = add_arc(radius_mm, septal_angles, row.depth_mm, LV_RADIUS_MM)
            rv_angles = rv_angle * _sample_arc_parameters(row.rv_segment_count)
            rv_arc_radius_mm = seam_y / np.sin(rv_angle)
            rv_x = seam_x + rv_arc_radius_mm * (np.cos(rv_angles) - np.cos(rv_angle))
            rv_free_wall = add_points(rv_x, rv_arc_radius_mm * np.sin(rv_angles), row.depth_mm, RV_RADIUS_MM)
        else:
            septum = add_arc(radius_mm, septal_angles, row.depth_mm, SEAM_RADIUS_MM)
            rv_free_wall = septum
        arcs[LV_SHEET].append([anterior, *lv_free_wall, inferior])
        arcs[SEPTAL_SHEET].append([inferior, *septum, anterior])
        arcs[RV_SHEET].append([inferior, *rv_free_wall, anterior])

    rings = [arcs[LV_SHEET][-1] + arcs[SEPTAL_SHEET][-1][1:]]
    start_angle = np.radians(ROWS[-1].septal_half_angle_degrees)
    for depth_mm, radius_mm, point_count in APICAL_RINGS:
        angles = start_angle + 2 * np.pi * np.arange(point_count) / point_count
        ring = add_arc(radius_mm, angles, depth_mm, LV_RADIUS_MM)
        rings.append([*ring, ring[0]] if point_count > 1 else ring)

    triangles, sheets = [], []
    for sheet, index_rows in (*arcs.items(), (LV_SHEET, rings)):
        for upper_row, lower_row in itertools.pairwise(index_rows):
            strip = _triangulate_strip(upper_row, lower_row)
            triangles += strip
            sheets += [sheet] * len(strip)
    return Skeleton(np.array(triangles), np.array(sheets)), np.array(points)


def _sample_arc_parameters(segment_count: int) -> np.ndarray:
    """Return an arc's inner points in (-1, 1). They are denser near the seam, where the radius changes fastest."""
    uniform = np.linspace(-1, 1, segment_count + 1)[1:-1]
    return uniform + SEAM_DENSIFICATION * np.sin(np.pi * uniform) / np.pi


def _triangulate_strip(upper: list[int], lower: list[int]) -> list[tuple[int, int, int]]:
    """Triangulate between two rows of point indices, always advancing along the edge whose midpoint comes next."""
    triangles = []
    i = j = 0
    while i < len(upper) - 1 or j < len(lower) - 1:
        if j == len(lower) - 1 or (2 * i + 1) * (len(lower) - 1) <= (2 * j + 1) * (len(upper) - 1):
            triangles.append((upper[i], upper[i + 1], lower[j]))
            i += 1
        else:
            triangles.append((upper[i], lower[j + 1], lower[j]))
            j += 1
    return triangles
