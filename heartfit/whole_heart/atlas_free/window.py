"""The input of the atlas-free network: a window on the scan whose voxels scale with the heart."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.image.volume import Volume
from heartfit.structures import CHAMBERS
from heartfit.whole_heart.atlas.atlas import compute_heart_center, compute_heart_size_mm
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS

# Voxels per `HeartPose.size_mm`. A voxel measures about 3.3 mm in an adult.
COARSE_VOXELS_PER_SIZE = 22
# The great vessels lie above the chambers, so a window's center is this many heart sizes from theirs, in LPS.
WINDOW_OFFSET = np.array([-0.05, 0.15, 0.25])
# The normalized intensity outside the field of view. No tissue has it.
OUTSIDE_INTENSITY = -0.2
CHAMBER_CLASSES = tuple(LABEL_TO_CLASS[[chamber.label for chamber in CHAMBERS]].tolist())


@dataclass(frozen=True, eq=False)
class HeartPose:
    """The position and the size of a heart.

    Attributes:
        center: (3,) centroid of the four chambers, in LPS mm.
        size_mm: The edge length of a cube with their volume.
    """

    center: np.ndarray
    size_mm: float

    @classmethod
    def from_classes(cls, classes: Volume) -> Self:
        """Measure a map of the network's class indices, in which at least one voxel belongs to a chamber."""
        chambers = Volume(np.isin(classes.values, CHAMBER_CLASSES), classes.grid)
        return cls(compute_heart_center(chambers), compute_heart_size_mm(chambers))
