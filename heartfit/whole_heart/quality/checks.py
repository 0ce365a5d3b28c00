"""The quality checks that every whole-heart method ends with: withheld volumes and warnings."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.morphology import erode_mask
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.options import AppearanceCheck, Modality
from heartfit.result.fit_state import AtlasMatch
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, SVC, TRUNK, VEINS, Structure
from heartfit.whole_heart.atlas.atlas import LABEL_VALUE_COUNT
from heartfit.whole_heart.atlas.propagation import AtlasRegistration, MovingImage
from heartfit.whole_heart.localization.search import LocalizationResult
from heartfit.whole_heart.quality.appearance_model import check_appearance_residuals
from heartfit.whole_heart.quality.contrast import find_structures_without_contrast
from heartfit.whole_heart.settings import WholeHeartSettings

# Relative to the volume of the left atrium.
MIN_APPENDAGE_FRACTION = 0.015
MAX_UNCOVERED_FRACTION = 0.03
# The area of a cut that removes that fraction of a ball, relative to the ball's volume to the power of 2/3.
MAX_BORDER_CONTACT = 0.45
MAX_SLICE_SPACING_MM = 5.5
# Vessels that continue beyond their labels, which end where the atlas's do.
OPEN_ENDED_STRUCTURES: tuple[Structure, ...] = (SVC, IVC, ARCH, VEINS, BRANCHES)
ATLAS_FREE_WARNING = QualityWarning(
    WarningCode.POOR_ATLAS_MATCH,
    "The heart differs from the atlas, as a malformed heart or a poor scan does, and was labeled without it. Such "
    "labels are less accurate: check them before you use the volumes.",
)
# The reasons that a `VOLUME_WITHHELD` warning names.
WARNED_REASONS = (
    UnmeasuredReason.CUT_BY_FIELD_OF_VIEW,
    UnmeasuredReason.NOT_FOUND,
    UnmeasuredReason.PARTLY_FOUND,
    UnmeasuredReason.NO_CONTRAST,
    UnmeasuredReason.SPARSE_SLICES,
    UnmeasuredReason.UNCERTAIN_LABELS,
)


@dataclass(frozen=True, eq=False)
class QualityAssessment:
    """The outcome of the checks on one frame.

    Attributes:
        match: How well the atlas fits, and where.
        warnings: The frame's warnings.
        unmeasured: Why a structure's volume is withheld, by label value.
    """

    match: AtlasMatch
    warnings: tuple[QualityWarning, ...]
    unmeasured: dict[int, UnmeasuredReason]


def assess_quality(
    *,
    registrations: Sequence[AtlasRegistration],
    similarity: float,
    localization: LocalizationResult,
    labels: Volume,
    structures: Sequence[Structure],
    prior_structures: Sequence[Structure],
    appearance: AppearanceCheck | Path | None,
    settings: WholeHeartSettings,
    uncertain_structures: Collection[Structure] | None = None,
) -> QualityAssessment:
    """Run all checks on the labels of one frame.

    Args:
        registrations: The registered atlases, best first.
        similarity: That of the best registration, with the method's allowances.
        localization: The crop that was segmented.
        labels: The labels on the crop's grid, or on a part of it.
        structures: The structures that the method labels.
        prior_structures: Those whose extent the method takes from its atlas or template.
        appearance: The appearance model. If None, the shipped one.
        settings: Gives the threshold of a good similarity.
        uncertain_structures: For labels that do not depend on the atlas: what is withheld, whatever the similarity.
    """
    modality = localization.modality
    image = localization.moving_image
    intensities = (localization.raw_crop if modality == Modality.CT else image.image).resample(labels.grid)
    without_contrast = find_structures_without_contrast(intensities.values, labels.values, modality)
    # An atlas predicts what lies beyond the scan only for a heart that resembles it.
    is_poor_match = similarity < settings.good_similarity[modality]
    matching_registrations = () if is_poor_match and uncertain_structures is not None else registrations
    unmeasured = find_unmeasured_structures(matching_registrations, image, labels, without_contrast, structures)
    for structure in uncertain_structures or ():
        if _is_overridable(structure, unmeasured.get(structure.label)):
            unmeasured[structure.label] = UnmeasuredReason.UNCERTAIN_LABELS
    residual, appearance_warnings = check_appearance_residuals(
        appearance or AppearanceCheck.SHIPPED, modality, image.image, labels, unmeasured
    )
    match = AtlasMatch(
        similarity=float(similarity),
        appearance_residual=residual,
        center=registrations[0].center + localization.origin,
        size_mm=registrations[0].size_mm,
    )
    if uncertain_structures is None:
        similarity_warnings = build_similarity_warnings(similarity, settings.good_similarity[modality])
    else:
        similarity_warnings = [ATLAS_FREE_WARNING]
    warnings = (*similarity_warnings, *build_withheld_volume_warnings(unmeasured, structures), *appearance_warnings)
    # The first of these reasons applies to every result and needs no warning. The second has its own.
    for structure in structures:
        if structure in prior_structures:
            unmeasured.setdefault(structure.label, UnmeasuredReason.EXTENT_FROM_PRIOR)
        elif is_poor_match and uncertain_structures is None:
            unmeasured.setdefault(structure.label, UnmeasuredReason.POOR_ATLAS_MATCH)
    return QualityAssessment(match, warnings, unmeasured)


def find_unmeasured_structures(
    registrations: Sequence[AtlasRegistration],
    image: MovingImage,
    labels: Volume,
    without_contrast: Collection[Structure],
    structures: Sequence[Structure],
) -> dict[int, UnmeasuredReason]:
    """Return why a structure's volume is not a measurement, by label value."""
    fractions_by_atlas = [_compute_uncovered_fractions(registration, image) for registration in registrations]
    uncovered_fractions = np.median(fractions_by_atlas, axis=0) if registrations else np.zeros(LABEL_VALUE_COUNT)
    voxel_counts = np.bincount(labels.values.ravel(), minlength=LABEL_VALUE_COUNT)
    border_counts = _count_border_voxels(labels, image)
    reasons = {}
    for structure in structures:
        label = structure.label
        max_border_count = MAX_BORDER_CONTACT * voxel_counts[label] ** (2 / 3)
        if uncovered_fractions[label] > MAX_UNCOVERED_FRACTION or border_counts[label] > max_border_count:
            reasons[label] = UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
        elif reason := get_missing_reason(label, voxel_counts):
            reasons[label] = reason
        if structure in without_contrast and _is_overridable(structure, reasons.get(label)):
            reasons[label] = UnmeasuredReason.NO_CONTRAST
    return reasons


def get_missing_reason(label: int, voxel_counts: np.ndarray) -> UnmeasuredReason | None:
    """Return why a structure has too few voxels to measure, if it has. `voxel_counts` is indexed by label value."""
    if not voxel_counts[label]:
        return UnmeasuredReason.NOT_FOUND
    if label == APPENDAGE.label and voxel_counts[label] < MIN_APPENDAGE_FRACTION * voxel_counts[LA.label]:
        return UnmeasuredReason.PARTLY_FOUND
    return None


def build_withheld_volume_warnings(
    reasons: Mapping[int, UnmeasuredReason], structures: Sequence[Structure]
) -> list[QualityWarning]:
    """Return one warning per distinct reason. Its label is that of the first structure with the reason."""
    warnings = []
    for reason in dict.fromkeys(reasons.values()):
        affected = [structure for structure in structures if reasons.get(structure.label) is reason]
        names = ", ".join(structure.name for structure in affected)
        text = f"No volume is given for what is {reason.description}: {names}."
        warnings.append(QualityWarning(WarningCode.VOLUME_WITHHELD, text, affected[0].label))
    return warnings


def update_withheld_reasons(
    frame: Frame, reasons: Mapping[int, UnmeasuredReason], structures: Sequence[Structure]
) -> Frame:
    """Return an edited frame with new `reasons`, and with warnings that name exactly those."""
    named_reasons = {
        structure.label: reasons[structure.label]
        for structure in structures
        if reasons.get(structure.label) in WARNED_REASONS
    }
    warnings = [warning for warning in frame.warnings if warning.code is not WarningCode.VOLUME_WITHHELD]
    warnings += build_withheld_volume_warnings(named_reasons, structures)
    return replace(frame, unmeasured=reasons, warnings=tuple(warnings))


def build_scan_notes(scan: Scan, modality: Modality) -> list[QualityWarning]:
    """Return the warnings that follow from the scan alone, and apply to every frame."""
    warnings = []
    if modality == Modality.CT:
        text = "CT values are not validated against experts' outlines."
        warnings.append(QualityWarning(WarningCode.CT_NOT_VALIDATED, text))
    if (spacing_mm := scan.grid.spacing.max()) > MAX_SLICE_SPACING_MM:
        text = (
            f"Slices are {spacing_mm:.1f} mm apart, too far for valves and vessels. Check their outlines. "
            "For a short-axis stack, use the myocardium model."
        )
        warnings.append(QualityWarning(WarningCode.THICK_SLICES, text))
    if scan.missing_slices:
        text = f"Missing slices were interpolated: {', '.join(map(str, scan.missing_slices))}."
        warnings.append(QualityWarning(WarningCode.MISSING_SLICES, text))
    return warnings


def build_similarity_warnings(similarity: float, good_similarity: float) -> list[QualityWarning]:
    """Return a warning if `similarity` is below `good_similarity`."""
    if similarity >= good_similarity:
        return []
    # Rounded down, so that the message never shows a poor similarity as equal to the threshold.
    displayed_similarity = math.floor(100 * similarity) / 100
    text = (
        f"The heart matches the atlas poorly ({displayed_similarity:.2f}, where {good_similarity:.2f} is good), as a "
        "malformed heart or a poor scan does. A structure is measured only after you have corrected it. Or use a pool "
        "of similar cases, or check the label file and give it to `heartfit measure`."
    )
    return [QualityWarning(WarningCode.POOR_ATLAS_MATCH, text)]


def _is_overridable(structure: Structure, reason: UnmeasuredReason | None) -> bool:
    """A cut artery still has diameters, so a reason that withholds those too takes precedence."""
    return reason is None or (structure in (AORTA, TRUNK) and reason is UnmeasuredReason.CUT_BY_FIELD_OF_VIEW)


def _count_border_voxels(labels: Volume, image: MovingImage) -> np.ndarray:
    """Count each label's voxels on the scan's border. They reveal a cut structure that a fit compressed into view."""
    # `labels` lies on a part of the image's grid. This mask has one more voxel on each side.
    starts = np.rint(image.image.grid.to_index(labels.grid.origin)).astype(int)
    is_covered = np.ones(image.image.grid.shape, bool) if image.padding is None else ~image.padding.values
    is_covered = np.pad(is_covered, 1)[tuple(map(slice, starts, starts + labels.grid.shape + 2))]
    is_interior = erode_mask(is_covered, 1)[1:-1, 1:-1, 1:-1]
    return np.bincount(labels.values[~is_interior], minlength=LABEL_VALUE_COUNT)


def _compute_uncovered_fractions(registration: AtlasRegistration, image: MovingImage) -> np.ndarray:
    """Return the fraction of each label of the warped atlas that lies outside the scan."""
    level = registration.atlas.get_level(1.0)
    heart_mask = level.labels > 0
    labels = level.labels[heart_mask]
    points = registration.warp.transform_points_3xn(compute_voxel_positions_3xn(level.grid)[:, heart_mask])
    uncovered_counts = np.bincount(labels, weights=~image.contains_points_3xn(points), minlength=LABEL_VALUE_COUNT)
    return uncovered_counts / np.maximum(np.bincount(labels, minlength=LABEL_VALUE_COUNT), 1)
