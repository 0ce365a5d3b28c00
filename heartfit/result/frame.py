"""One segmented frame of a scan. All coordinates are LPS mm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason
from heartfit.geometry.grid import compute_bounding_box
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.label_runs import count_label_voxels
from heartfit.geometry.mesh import Mesh
from heartfit.result.fit_state import FitState, WholeHeartFitState
from heartfit.result.valve_plane import ValvePlane


@dataclass(frozen=True, eq=False)
class MedialSurface:
    """The skeleton of a medial model.

    Attributes:
        mesh: The three sheets, with N points.
        sheet: (N,) 0 for the LV free wall, 1 for the septum and 2 for the RV free wall.
        thickness: (N,) wall thickness in mm; NaN where it is assumed.
    """

    mesh: Mesh
    sheet: np.ndarray
    thickness: np.ndarray


@dataclass(frozen=True, eq=False)
class Frame:
    """The labels of one frame, and the models fitted to them.

    Attributes:
        index: The frame's index in the input.
        labels: uint8 label values on the result's grid.
        surfaces: One closed mesh per structure, by structure key.
        state: What a refit needs; None for labels that no model was fitted to.
        warnings: The warnings that concern this frame alone.
        medial: The skeleton, if a medial model was fitted.
        unmeasured: Why a structure's volume is not a measurement, by label value.
        outdated: Whether the labels were edited after `surfaces`, `medial`, `heart` and `state` were computed.
        heart: The whole-heart mesh, if one was fitted.
        valve_planes: Where the ventricles end, by the label of the cavity. Without a plane, whole slices count.
    """

    index: int
    labels: np.ndarray
    surfaces: Mapping[str, Mesh] = field(default_factory=dict)
    state: FitState | None = None
    warnings: tuple[QualityWarning, ...] = ()
    medial: MedialSurface | None = None
    unmeasured: Mapping[int, UnmeasuredReason] = field(default_factory=dict)
    outdated: bool = False
    heart: HeartMesh | None = None
    valve_planes: Mapping[int, ValvePlane] = field(default_factory=dict)

    @cached_property
    def bounding_box(self) -> tuple[slice, ...]:
        """The index ranges that contain all labels; empty ranges if there are none."""
        return compute_bounding_box(self.labels) or (slice(0, 0),) * self.labels.ndim

    @cached_property
    def voxel_counts(self) -> np.ndarray:
        """(256,) the number of voxels of each label value. The background is not counted."""
        return count_label_voxels(self.labels[self.bounding_box])

    @property
    def whole_heart_state(self) -> WholeHeartFitState:
        """`state` if it is a whole heart's, and otherwise an empty one."""
        return self.state if isinstance(self.state, WholeHeartFitState) else WholeHeartFitState()
