"""Coded warnings, and the reasons for which a value is withheld.

The enum values are stored in results and scenes, and must not change. Control flow reads codes, never texts.
"""

from dataclasses import dataclass
from enum import StrEnum


class WarningCode(StrEnum):
    """What a warning is about."""

    # Reading a scan
    OTHER_SERIES_AVAILABLE = "other_series_available"
    SERIES_JOINED = "series_joined"
    FILES_SKIPPED = "files_skipped"
    SINGLE_PHASE_READ = "single_phase_read"
    REPEATED_SLICES = "repeated_slices"
    MISSING_SLICES = "missing_slices"
    EXTRA_SLICES = "extra_slices"
    OFFSET_SLICES = "offset_slices"
    UNEVEN_SLICE_SPACING = "uneven_slice_spacing"
    UNEQUAL_FRAME_COUNTS = "unequal_frame_counts"
    UNMARKED_PHASES = "unmarked_phases"
    PARTIAL_CYCLE = "partial_cycle"
    NON_FINITE_VOXELS = "non_finite_voxels"
    HOUNSFIELD_OFFSET = "hounsfield_offset"
    THICK_SLICES = "thick_slices"

    # Label maps
    SEGMENT_IGNORED = "segment_ignored"
    LABEL_VALUES_UNUSUAL = "label_values_unusual"
    EMPTY_STRUCTURE = "empty_structure"
    LABEL_GAP = "label_gap"
    CUT_BY_IMAGE_EDGE = "cut_by_image_edge"
    SURFACE_MISMATCH = "surface_mismatch"

    # Short-axis fit
    INSERTIONS_SWAPPED = "insertions_swapped"
    BODY_PLANE_SLICES = "body_plane_slices"
    NOT_SHORT_AXIS = "not_short_axis"
    NULLED_MYOCARDIUM = "nulled_myocardium"
    EXTENT_FROM_LANDMARKS = "extent_from_landmarks"
    POOR_IMAGE_MATCH = "poor_image_match"
    UNCERTAIN_SLICE = "uncertain_slice"
    APEX_NOT_COVERED = "apex_not_covered"
    BASE_NOT_COVERED = "base_not_covered"
    BASE_COVERAGE_UNCERTAIN = "base_coverage_uncertain"
    ENDS_AT_MISSING_SLICE = "ends_at_missing_slice"
    SLICE_EXCLUDED = "slice_excluded"
    LONG_AXIS_VIEW_LEFT_OUT = "long_axis_view_left_out"
    INDISTINCT_VALVE = "indistinct_valve"
    OUTFLOW_TRACT_NOT_FOUND = "outflow_tract_not_found"
    CONTOUR_COPIED = "contour_copied"
    PIN_NOT_REACHED = "pin_not_reached"
    WALL_THICKNESS_NOT_MEASURED = "wall_thickness_not_measured"
    WALL_THICKNESS_UNCERTAIN = "wall_thickness_uncertain"

    # Whole heart
    POOR_ATLAS_MATCH = "poor_atlas_match"
    UNUSUAL_CONNECTION = "unusual_connection"
    SEPTAL_OPENING = "septal_opening"
    ABSENT_CHAMBER = "absent_chamber"
    UNUSUAL_APPEARANCE = "unusual_appearance"
    UNEXPECTED_ORIENTATION = "unexpected_orientation"
    VOLUME_WITHHELD = "volume_withheld"
    INDISTINCT_ROOT = "indistinct_root"
    MESH_MISMATCH = "mesh_mismatch"
    CT_NOT_VALIDATED = "ct_not_validated"
    MODEL_NOTE = "model_note"

    # A result as a whole
    OUTDATED_FIT = "outdated_fit"
    REVERSED_PHASES = "reversed_phases"
    SCAN_MOVED = "scan_moved"

    # Format 1 stored texts only. Its warnings have this code unless an operation needs to recognize them.
    UNCLASSIFIED = "unclassified"


WALL_THICKNESS_CODES = frozenset({WarningCode.WALL_THICKNESS_NOT_MEASURED, WarningCode.WALL_THICKNESS_UNCERTAIN})


@dataclass(frozen=True)
class QualityWarning:
    """A warning about a scan, a frame or a result.

    Attributes:
        code: What it is about.
        text: The message for the user.
        label: The label value of the structure that it concerns, if any.
        slice_index: The grid index of the slice that it concerns, if any.
    """

    code: WarningCode
    text: str
    label: int | None = None
    slice_index: int | None = None


class UnmeasuredReason(StrEnum):
    """Why a value is withheld."""

    # A structure's volume in one frame
    ASSUMED_THICKNESS = "assumed_thickness"
    UNLABELED = "unlabeled"
    PARTLY_LABELED = "partly_labeled"
    OTHER_SEGMENT = "other_segment"
    BLANK_SLICE = "blank_slice"
    CUT_BY_FIELD_OF_VIEW = "cut_by_field_of_view"
    NO_CONTRAST = "no_contrast"
    NOT_FOUND = "not_found"
    PARTLY_FOUND = "partly_found"
    IMPLAUSIBLE_VOLUME = "implausible_volume"
    BASE_NOT_COVERED = "base_not_covered"
    BASE_AT_MISSING_SLICE = "base_at_missing_slice"
    BASE_FROM_LANDMARKS = "base_from_landmarks"
    OUTFLOW_TRACT_NOT_FOUND = "outflow_tract_not_found"
    APEX_NOT_COVERED = "apex_not_covered"
    NOT_SHORT_AXIS = "not_short_axis"
    LATE_ENHANCEMENT = "late_enhancement"
    POOR_MATCH = "poor_match"
    SPARSE_SLICES = "sparse_slices"
    EXTENT_FROM_PRIOR = "extent_from_prior"
    POOR_ATLAS_MATCH = "poor_atlas_match"
    UNCERTAIN_LABELS = "uncertain_labels"

    # A cross section of a vessel, an annulus or an ostium
    IRREGULAR_OUTLINE = "irregular_outline"
    EFFACED_JUNCTION = "effaced_junction"
    NO_AORTIC_VALVE = "no_aortic_valve"
    INDISTINCT_ROOT = "indistinct_root"

    # Values that compare the phases of a cine
    PARTIAL_CYCLE = "partial_cycle"
    NOT_GATED = "not_gated"
    NO_CONTRACTION = "no_contraction"
    PHASE_UNMEASURED = "phase_unmeasured"

    @property
    def description(self) -> str:
        """A phrase for the user, without final punctuation."""
        return _REASON_DESCRIPTIONS[self]

    @property
    def is_lifted_by_edit(self) -> bool:
        """Whether it describes the labels themselves, and so no longer applies once they have been edited."""
        return self in (UnmeasuredReason.PARTLY_LABELED, UnmeasuredReason.OTHER_SEGMENT)


_REASON_DESCRIPTIONS = {
    UnmeasuredReason.ASSUMED_THICKNESS: "its thickness is assumed",
    UnmeasuredReason.UNLABELED: "it has no labels in this frame",
    UnmeasuredReason.PARTLY_LABELED: "only some of its slices are labeled",
    UnmeasuredReason.OTHER_SEGMENT: "a segment that is none of HeartFit's lies inside it",
    UnmeasuredReason.BLANK_SLICE: "a slice of the image is blank",
    UnmeasuredReason.CUT_BY_FIELD_OF_VIEW: "cut by the field of view",
    UnmeasuredReason.NO_CONTRAST: "not enhanced by contrast",
    UnmeasuredReason.NOT_FOUND: "not found",
    UnmeasuredReason.PARTLY_FOUND: "found only in part",
    UnmeasuredReason.SPARSE_SLICES: "sampled by slices that are too far apart",
    UnmeasuredReason.EXTENT_FROM_PRIOR: "its extent comes from the model, not from the image",
    UnmeasuredReason.POOR_ATLAS_MATCH: "the heart matches the atlas poorly",
    UnmeasuredReason.UNCERTAIN_LABELS: "labeled with low confidence",
    UnmeasuredReason.IMPLAUSIBLE_VOLUME: "no human heart has its volume, so check the voxel spacing",
    UnmeasuredReason.BASE_NOT_COVERED: "the stack lacks its basal slices",
    UnmeasuredReason.BASE_AT_MISSING_SLICE: "the slice at its base is missing",
    UnmeasuredReason.BASE_FROM_LANDMARKS: "adaboost does not follow its base through the cycle",
    UnmeasuredReason.OUTFLOW_TRACT_NOT_FOUND: "the slices do not show its outflow tract up to the valve",
    UnmeasuredReason.APEX_NOT_COVERED: "the stack lacks its apical slices",
    UnmeasuredReason.NOT_SHORT_AXIS: "the slices are not short-axis slices",
    UnmeasuredReason.LATE_ENHANCEMENT: "the image looks like late enhancement, in which scar resembles blood",
    UnmeasuredReason.POOR_MATCH: "the model matches the image poorly",
    UnmeasuredReason.IRREGULAR_OUTLINE: "the label is too short or irregular there",
    UnmeasuredReason.EFFACED_JUNCTION: "the label has no waist above the sinuses",
    UnmeasuredReason.NO_AORTIC_VALVE: "the aorta's label starts at neither ventricle",
    UnmeasuredReason.INDISTINCT_ROOT: "the aortic root's label is not evenly enhanced",
    UnmeasuredReason.PARTIAL_CYCLE: "the frames cover only part of the heartbeat",
    UnmeasuredReason.NOT_GATED: "the frames are not the ordered phases of one heartbeat",
    UnmeasuredReason.NO_CONTRACTION: "the ventricle is no smaller at end systole than at end diastole",
    UnmeasuredReason.PHASE_UNMEASURED: "a frame that is not measured could be its end diastole or end systole",
}
