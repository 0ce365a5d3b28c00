"""What each pipeline keeps with a frame, so that the frame can be measured and refitted.

Slices are indexed as in the grid, not from base to apex.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.options import ThicknessPriorType
from heartfit.result.corrections import Corrections, Pin


@dataclass(frozen=True, eq=False, kw_only=True)
class MedialParameters:
    """A fitted medial model on a stack of slices.

    Attributes:
        control_points: (N, 4) positions in heart coordinates and radii, in mm.
        origin: (3,) origin of the heart coordinates, in LPS mm.
        axes: (3, 3) directions of the heart coordinates, one per row, in LPS.
        slice_axis: The array axis along which the slices are stacked.
        slice_shifts_mm: (slice_count, 2) in-plane translation of each slice.
        base_slices: (3,) the most basal slice of each boundary surface.
        apex_slices: (3,) the most apical slice of each boundary surface.
    """

    control_points: np.ndarray
    origin: np.ndarray
    axes: np.ndarray
    slice_axis: int
    slice_shifts_mm: np.ndarray
    base_slices: np.ndarray
    apex_slices: np.ndarray

    def build_coordinate_system(self, grid: Grid) -> HeartCoordinateSystem:
        """Return the heart coordinates on the grid that the model was fitted on."""
        return HeartCoordinateSystem(grid, self.slice_axis, self.origin, self.axes)


@dataclass(frozen=True, eq=False)
class PaintedEdits:
    """The labels of a frame that differ from its model's, through painting or corrections.

    Attributes:
        mask: The voxels that the user has ever painted, on the result's grid.
        labels: The label map to which the model was last fitted.
    """

    mask: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class CarriedBase:
    """What the bases that a user chose in other frames imply for one ventricle. A rank counts slices from the base.

    Attributes:
        offset_mm: The shift of the valve plane toward the apex.
        weight: From 0, where the plane keeps its tilt, to 1, where it is parallel to the slices as a chosen base is.
        min_rank: No slice of a lower rank contains the ventricle.
        max_rank: The ventricle's first slice has at most this rank.
    """

    offset_mm: float = 0.0
    weight: float = 0.0
    min_rank: int | None = None
    max_rank: int | None = None


@dataclass(frozen=True)
class CarriedPin:
    """A pin of another frame.

    Attributes:
        pin: As the user placed it.
        weight: The fraction of the distance by which the contour moves toward it.
    """

    pin: Pin
    weight: float


@dataclass(frozen=True, eq=False, kw_only=True)
class MedialFitState:
    """The state of a frame whose medial model lies on the result's own grid.

    Attributes:
        parameters: The fitted model.
        corrections: The constraints under which it was fitted.
        thickness_prior: The prior with which it was fitted.
        uncertain_volumes_ml: (3, slice_count) volume that the appearance model expects to be mislabeled, for the LV,
            the RV and the LV wall.
        missing_slices: Indices of the slices that were not acquired, or were left out.
        pin_distances_mm: (pin_count,) distance from each pin to its boundary.
        painted: None if the labels are those of the model.
        outflow_sectors: (slice_count, sectors) where the image shows blood in place of the basal LV wall, if known.
        trabecular_mask: The voxels within the model's cavities that are labeled as wall, on the result's grid. None if
            papillary muscles and trabeculae count as cavity.
        carried_bases: What other frames' chosen bases imply, by cavity label.
        carried_pins: The pins of neighboring frames. They are applied before the frame's own.
        blank_slices: Indices of the slices whose image is constant in this frame.
        source: The fit to the image, to which the corrections and the painting were applied; None without any. If
            slices are left out, its own `source` is the automatic fit.
    """

    parameters: MedialParameters
    corrections: Corrections = field(default_factory=Corrections)
    thickness_prior: ThicknessPriorType
    uncertain_volumes_ml: np.ndarray
    missing_slices: np.ndarray
    pin_distances_mm: np.ndarray = field(default_factory=lambda: np.zeros(0))
    painted: PaintedEdits | None = None
    outflow_sectors: np.ndarray | None = None
    trabecular_mask: np.ndarray | None = None
    carried_bases: Mapping[int, CarriedBase] = field(default_factory=dict)
    carried_pins: tuple[CarriedPin, ...] = ()
    blank_slices: tuple[int, ...] = ()
    source: "MedialFitState | None" = None


@dataclass(frozen=True, eq=False, kw_only=True)
class AtlasMatch:
    """How an atlas fits the scan.

    Attributes:
        similarity: Local correlation of the registered atlas and the scan.
        appearance_residual: The largest residual of the appearance model among the chambers.
        center: (3,) center of the heart, in LPS mm.
        size_mm: Edge of a cube with the heart's labeled volume.
    """

    similarity: float
    appearance_residual: float
    center: np.ndarray
    size_mm: float


@dataclass(frozen=True, eq=False, kw_only=True)
class WallFit:
    """A medial model fitted to a whole heart's labels, resliced along the short axis.

    Attributes:
        parameters: The fitted model.
        labels: The resliced uint8 label map.
        grid: The grid of `labels`.
        model_sha256: The hash of the medial model's arrays.
    """

    parameters: MedialParameters
    labels: np.ndarray
    grid: Grid
    model_sha256: str


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeHeartFitState:
    """The state of a whole-heart frame.

    Attributes:
        match: None for labels that were made elsewhere.
        pose: (3, 3) orthogonal matrix, if the heart does not lie as the header says: `positions @ pose` are the
            patient's coordinates.
        wall: None unless wall thickness has been measured.
    """

    match: AtlasMatch | None = None
    pose: np.ndarray | None = None
    wall: WallFit | None = None


type FitState = MedialFitState | WholeHeartFitState
