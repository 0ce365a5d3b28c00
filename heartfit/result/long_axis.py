"""A labeled long-axis cine, with its valve hinges. All coordinates are LPS mm."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from heartfit.geometry.grid import Grid


class ViewType(StrEnum):
    """A standard long-axis view of the LV."""

    TWO_CHAMBER = "2ch"
    THREE_CHAMBER = "3ch"
    FOUR_CHAMBER = "4ch"

    @property
    def display_name(self) -> str:
        """The name in reports and panels, such as "4-chamber view"."""
        return f"{self.value[0]}-chamber view"


class Valve(StrEnum):
    """An atrioventricular valve, whose hinges a long-axis view shows."""

    MITRAL = "mitral"
    TRICUSPID = "tricuspid"


@dataclass(frozen=True, eq=False)
class UserHinges:
    """The two hinges of a valve that a user placed in one frame of a view.

    Attributes:
        valve: Whose hinges they are.
        frame_index: Among the view's own frames.
        points: (2, 3) in the view's plane, in the order of the view's columns.
    """

    valve: Valve
    frame_index: int
    points: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class LongAxisView:
    """A long-axis cine in a window around the heart. It keeps its own F frames, and its scanned position.

    Attributes:
        view_type: Which view it is.
        grid: One slice. Rows run from the atria to the apex, and columns toward the RV or the anterior wall.
        images: (F, rows, columns) uint8 intensities; 0 only outside the scan.
        labels: (F, rows, columns) uint8 label values of the chambers, the LV wall and the aorta.
        hinges: By valve, (F, 2, 3) positions in the order of the columns. The tricuspid's lateral hinge is last.
        detected_hinges: The network's hinges, which `user_hinges` overrule in `hinges`.
        translation_mm: (3,) breath-hold correction. Add it to a point of the view to get the stack's point.
        frame_positions: For each frame index of the stack, the continuous index of the view's frame at the same phase.
        user_hinges: The user's corrections.
    """

    view_type: ViewType
    grid: Grid
    images: np.ndarray
    labels: np.ndarray
    hinges: Mapping[str, np.ndarray]
    detected_hinges: Mapping[str, np.ndarray]
    translation_mm: np.ndarray
    frame_positions: np.ndarray
    user_hinges: tuple[UserHinges, ...] = ()

    @property
    def pixel_mm(self) -> float:
        """The side of a pixel."""
        return float(self.grid.spacing[1])

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Project points (..., 3) to continuous (row, column) indices."""
        return self.grid.to_index(points)[..., 1:]

    def to_world(self, pixels: np.ndarray) -> np.ndarray:
        """Convert continuous (row, column) indices (..., 2) to points in the view's plane."""
        return self.grid.origin + pixels @ self.grid.steps[1:]

    def interpolate_at_frame(self, values: np.ndarray, frame_index: int) -> np.ndarray:
        """Interpolate (F, ...) values of the view periodically at the phase of the stack's frame `frame_index`."""
        indices, weights = self.find_frame_weights(frame_index)
        return np.tensordot(weights, values[indices], 1)

    def find_frame_weights(self, frame_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2,) indices of the view's frames around the stack's frame `frame_index`, and their weights."""
        index, fraction = divmod(float(self.frame_positions[frame_index]), 1)
        return (int(index) + np.arange(2)) % len(self.labels), np.array([1 - fraction, fraction])

    def find_view_frame(self, frame_index: int) -> int:
        """Return the index of the view's frame that is nearest to the stack's frame `frame_index`."""
        return round(float(self.frame_positions[frame_index])) % len(self.labels)
