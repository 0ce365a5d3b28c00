"""Segments that a user has added beside HeartFit's structures. They are stored with a result, but not measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid, compute_bounding_box
from heartfit.image.label_checks import find_values_inside_lv
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL


@dataclass(frozen=True, eq=False, kw_only=True)
class UserSegment:
    """One segment in one frame. It may overlap the structures, whose voxels still count.

    Attributes:
        key: Slicer's segment ID.
        name: The user's name for it.
        frame_index: The frame's index in the input.
        color: Red, green and blue, from 0 to 255.
        terminology: Slicer's terminology entry; may be empty.
        corner: The grid index of the first voxel of `mask`.
        mask: Booleans within the segment's bounding box.
    """

    key: str
    name: str
    frame_index: int
    color: tuple[int, ...] = (255, 255, 0)
    terminology: str = ""
    corner: tuple[int, ...] = (0, 0, 0)
    mask: np.ndarray

    @property
    def bounding_box(self) -> tuple[slice, ...]:
        """The index ranges of `mask` on the grid."""
        return tuple(slice(start, start + size) for start, size in zip(self.corner, self.mask.shape, strict=True))

    def crop(self) -> Self | None:
        """Return the segment with `mask` reduced to its bounding box, or None if it is empty."""
        box = compute_bounding_box(self.mask)
        if box is None:
            return None
        corner = tuple(int(start + span.start) for start, span in zip(self.corner, box, strict=True))
        return replace(self, corner=corner, mask=self.mask[box].copy())

    def build_full_mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the mask on the whole grid, whose shape is `shape`."""
        mask = np.zeros(shape, bool)
        mask[self.bounding_box] = self.mask
        return mask

    def matches(self, other: Self) -> bool:
        """Return whether both have the same attributes and voxels."""
        return all(np.array_equal(value, getattr(other, name)) for name, value in vars(self).items())


def withhold_displaced_values(frame: Frame, grid: Grid, segments: Sequence[UserSegment]) -> Frame:
    """Withhold the LV's values exactly if one of the frame's `segments` fills a gap in the LV or its wall.

    Returns `frame` itself if that changes nothing.
    """
    unmeasured: dict[int, UnmeasuredReason] = {
        label: reason for label, reason in frame.unmeasured.items() if reason is not UnmeasuredReason.OTHER_SEGMENT
    }
    for segment in segments:
        uncounted_mask = segment.build_full_mask(grid.shape) & (frame.labels == 0)
        if find_values_inside_lv(uncounted_mask.astype(np.uint8), frame.labels, grid, [1]):
            unmeasured = dict.fromkeys((LV.label, LV_WALL.label), UnmeasuredReason.OTHER_SEGMENT) | unmeasured
    return frame if unmeasured == frame.unmeasured else replace(frame, unmeasured=unmeasured)
