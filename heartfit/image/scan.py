"""An image, or a cine of images, as every reader returns it."""

from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.options import Sex

# A series with more slices than this is a 3D scan, not a short-axis stack.
MAX_STACK_SLICES = 40


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxels with their geometry. A scan holds nothing that identifies a patient.

    Attributes:
        voxels: (frames, *grid.shape) finite float32 values.
        grid: The position of the voxels.
        oriented: Whether the header gives the grid's orientation in the patient, so that left and right are known.
        missing_slices: Indices along the grid's first axis that were not acquired. Their voxels are 0.
        frame_times_ms: The trigger time of each frame, if known.
        warnings: Problems that were found while reading.
        heart_rate_bpm: From the header, if it is present and plausible.
        height_cm: Likewise.
        weight_kg: Likewise.
        cycle_defect: Why the header rules out that the frames contain end diastole and end systole, if it does.
        long_axis_cines: The study's single-slice cines that cross a stack, each with its own grid and frame count, in
            acquisition order.
        age_years: From the header, if it is present and plausible. 90 means 90 or older.
        sex: From the header, if it is present.
    """

    voxels: np.ndarray
    grid: Grid
    oriented: bool
    missing_slices: tuple[int, ...] = ()
    frame_times_ms: tuple[float, ...] | None = None
    warnings: tuple[QualityWarning, ...] = ()
    heart_rate_bpm: float | None = None
    height_cm: float | None = None
    weight_kg: float | None = None
    cycle_defect: UnmeasuredReason | None = None
    long_axis_cines: tuple["Scan", ...] = ()
    age_years: float | None = None
    sex: Sex | None = None
