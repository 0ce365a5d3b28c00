"""Withholds the volumes of structures that a label map has in only some of their slices."""

from collections.abc import Sequence
from dataclasses import replace

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.image.label_checks import find_incomplete_structures
from heartfit.result.frame import Frame
from heartfit.structures import Structure


def withhold_partly_labeled(frames: Sequence[Frame], grid: Grid, structures: Sequence[Structure]) -> tuple[Frame, ...]:
    """Mark the incomplete structures of each frame as unmeasured. A frame that gains no mark is returned itself."""
    incomplete_by_frame = find_incomplete_structures([frame.labels for frame in frames], grid, structures)
    marked_frames = []
    for frame, incomplete in zip(frames, incomplete_by_frame, strict=True):
        reasons = dict.fromkeys((structure.label for structure in incomplete), UnmeasuredReason.PARTLY_LABELED)
        unmeasured = {**reasons, **frame.unmeasured}
        marked_frames.append(frame if unmeasured == frame.unmeasured else replace(frame, unmeasured=unmeasured))
    return tuple(marked_frames)
