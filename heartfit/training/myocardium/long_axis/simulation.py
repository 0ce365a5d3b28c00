"""Simulates a cine study from a 3D heart: a short-axis stack and long-axis views with known valve motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.structures import LV
from heartfit.training.myocardium.long_axis.hearts import SourceHeart

END_SYSTOLIC_PHASE = 0.4
# The atria's roof, which does not move, lies this far above the valves.
ATRIAL_HEIGHT_MM = 55.0
# The valves' descent changes from the mitral to the tricuspid value between these distances from the LV's axis.
DESCENT_TRANSITION_MM = (20.0, 50.0)
# The inward motion is largest at this distance from the LV's axis.
CONTRACTION_RADIUS_MM = 15.0
PIXEL_MM = 1.5
PLANE_SHAPE = (150, 150)
SLICE_SAMPLE_OFFSETS_MM = (-2.5, 0.0, 2.5)
NOISE_FRACTION = 0.02


@dataclass(frozen=True)
class ViewPlan:
    """How one long-axis cine is acquired.

    Attributes:
        angle_degrees: About the LV's axis, from the RV toward the anterior wall.
        frame_count: Over one cycle.
        shift_mm: The heart's displacement in this breath hold: toward the apex, and across the axis within the plane.
        offset_mm: The plane's distance from the LV's axis.
        phase_offset: The fraction of the cycle at which the cine starts.
    """

    angle_degrees: float
    frame_count: int
    shift_mm: tuple[float, float] = (0.0, 0.0)
    offset_mm: float = 0.0
    phase_offset: float = 0.0


@dataclass(frozen=True, eq=False)
class BeatingHeart:
    """A 3D heart at end diastole whose valves descend toward a fixed apex, and whose LV wall thickens.

    Attributes:
        heart: It must have an image.
        mitral_descent_mm: At end systole.
        tricuspid_descent_mm: Likewise, of the lateral hinge.
        contraction_mm: The largest inward motion around the LV's axis.
    """

    heart: SourceHeart
    mitral_descent_mm: float = 13.0
    tricuspid_descent_mm: float = 19.0
    contraction_mm: float = 5.0

    def find_mitral_center(self, phase: float) -> np.ndarray:
        """Return the (3,) LPS center of the mitral valve at a fraction of the cycle."""
        return self.heart.mitral_center + compute_activation(phase) * self.mitral_descent_mm * self.heart.axes[2]

    def sample_labels(self, grid: Grid, phase: float) -> np.ndarray:
        """Return the labels on `grid` at a fraction of the cycle."""
        return self.heart.labels.sample_nearest_3xn(self._to_diastole(compute_voxel_positions_3xn(grid), phase))

    def compute_volume_ml(self, label: int, phase: float) -> float:
        """Return the true volume of a chamber."""
        grid = self._build_stack_grid(2.0, -90.0)
        return np.count_nonzero(self.sample_labels(grid, phase) == label) * grid.voxel_volume_ml

    def simulate_study(
        self,
        view_plans: Sequence[ViewPlan],
        frame_count: int,
        slice_spacing_mm: float = 10.0,
        first_slice_mm: float = -15.0,
    ) -> Scan:
        """Return a short-axis cine with its long-axis cines. `first_slice_mm` is from the mitral valve to the apex."""
        grid = self._build_stack_grid(slice_spacing_mm, first_slice_mm)
        cines = tuple(map(self.simulate_view, view_plans))
        voxels = self._acquire(grid, np.arange(frame_count) / frame_count)
        return Scan(voxels, grid, oriented=True, long_axis_cines=cines)

    def compute_view_shift(self, plan: ViewPlan) -> np.ndarray:
        """Return the (3,) LPS displacement of the heart in a view."""
        return np.array(plan.shift_mm) @ self._compute_view_axes(plan)[1:]

    @cached_property
    def _blood_intensity(self) -> float:
        assert self.heart.image is not None
        points = self.heart.labels.grid.to_world(np.argwhere(self.heart.labels.values == LV.label))
        return float(np.median(self.heart.image.interpolate_3xn(points.T)))

    def _compute_view_axes(self, plan: ViewPlan) -> np.ndarray:
        angle = np.radians(plan.angle_degrees)
        lateral_direction = np.array([np.cos(angle), np.sin(angle)]) @ self.heart.axes[:2]
        return np.array([np.cross(self.heart.axes[2], lateral_direction), self.heart.axes[2], lateral_direction])

    def _build_stack_grid(self, spacing_mm: float, first_slice_mm: float) -> Grid:
        slice_count = int((self.heart.lv_length_mm + 20 - first_slice_mm) / spacing_mm) + 1
        steps = self.heart.axes[::-1] * np.array([[spacing_mm], [PIXEL_MM], [PIXEL_MM]])
        center = self.heart.mitral_center + np.array([15, 0, first_slice_mm]) @ self.heart.axes
        return Grid((slice_count, *PLANE_SHAPE), center - np.array(PLANE_SHAPE) / 2 @ steps[1:], steps)

    def simulate_view(self, plan: ViewPlan) -> Scan:
        """Return one single-slice long-axis cine."""
        normal, axis, lateral_direction = self._compute_view_axes(plan)
        # A scanner does not align its rows with the heart.
        rotation = np.array([[0.6, -0.8], [-0.8, -0.6]])
        steps = np.vstack([normal, PIXEL_MM * rotation @ [axis, lateral_direction]])
        center = self.heart.mitral_center + 20 * axis + plan.offset_mm * normal
        grid = Grid((1, *PLANE_SHAPE), center - np.array(PLANE_SHAPE) / 2 @ steps[1:], steps)
        heart_grid = Grid(grid.shape, grid.origin - self.compute_view_shift(plan), steps)
        phases = np.arange(plan.frame_count) / plan.frame_count + plan.phase_offset
        return Scan(self._acquire(heart_grid, phases), grid, oriented=True)

    def _acquire(self, grid: Grid, phases: np.ndarray) -> np.ndarray:
        """Return (phases, *grid.shape) noisy intensities, averaged across each slice."""
        image = self.heart.image
        assert image is not None
        offsets = np.outer(grid.steps[0] / grid.spacing[0], SLICE_SAMPLE_OFFSETS_MM)[..., None, None, None]
        points = compute_voxel_positions_3xn(grid)[:, None] + offsets.astype(np.float32)
        frames = np.array([image.interpolate_3xn(self._to_diastole(points, phase)).mean(axis=0) for phase in phases])
        noise = (
            NOISE_FRACTION * self._blood_intensity * np.random.default_rng(0).standard_normal(frames.shape, np.float32)
        )
        return np.abs(frames + ndimage.uniform_filter(noise, 2, axes=(2, 3)))

    def _to_diastole(self, points: np.ndarray, phase: float) -> np.ndarray:
        """Return where the tissue at LPS `points` (3, ...) lies at end diastole."""
        activation = compute_activation(phase)
        axes = self.heart.axes.astype(np.float32)
        origin = self.heart.mitral_center.astype(np.float32).reshape(3, *[1] * (points.ndim - 1))
        x, y, z = np.tensordot(axes, points - origin, 1)
        start_mm, stop_mm = DESCENT_TRANSITION_MM
        right_weight = np.clip((x - start_mm) / (stop_mm - start_mm), 0, 1)
        descent = activation * (
            self.mitral_descent_mm + right_weight * (self.tricuspid_descent_mm - self.mitral_descent_mm)
        )
        length_mm = self.heart.lv_length_mm
        descent_fraction = np.minimum(
            (z + ATRIAL_HEIGHT_MM) / (descent + ATRIAL_HEIGHT_MM), (length_mm - z) / (length_mm - descent)
        )
        z = z - descent * np.maximum(descent_fraction, 0)
        taper = np.clip(z / 20, 0, 1) * np.clip((length_mm + 10 - z) / 30, 0, 1)
        profile = np.exp(0.5 - (x * x + y * y) / (2 * CONTRACTION_RADIUS_MM**2)) / CONTRACTION_RADIUS_MM
        scale = 1 + activation * self.contraction_mm * taper * profile
        return np.tensordot(axes.T, np.array([scale * x, scale * y, z]), 1) + origin


def compute_activation(phase: float) -> float:
    """Return the contraction at a fraction of the cycle: 0 at end diastole and 1 at `END_SYSTOLIC_PHASE`."""
    return float(np.sin(np.pi / 2 * np.interp(phase % 1, (0, END_SYSTOLIC_PHASE, 0.9), (0, 1, 2))) ** 2)
