"""Whether the labels at a site come from the image. A structure without a volume may still have a cross section."""

from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.measurement.sites import SITE_DEFINITIONS
from heartfit.measurement.volumes import find_unmeasured_reason
from heartfit.options import WholeHeartMethod
from heartfit.result.adjustments import Site
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import AORTA, APPENDAGE, ARCH, LA, LV, RV, TRUNK, VEINS, Structure

# These concern where a structure ends. Each section has its own check of the field of view.
_EXTENT_REASONS = (UnmeasuredReason.CUT_BY_FIELD_OF_VIEW, UnmeasuredReason.EXTENT_FROM_PRIOR)
# A structure has one reason only. If that concerns its extent, it takes the first set from any other structure,
# and the second from its neighbor.
_SHARED_REASONS = (UnmeasuredReason.POOR_ATLAS_MATCH, UnmeasuredReason.SPARSE_SLICES)
_NEIGHBOR_REASONS = (UnmeasuredReason.NO_CONTRAST, UnmeasuredReason.UNCERTAIN_LABELS)
_ROOT_SITES = (Site.AORTIC_ANNULUS, Site.AORTA_SINUS, Site.AORTA_JUNCTION)
_NEIGHBORS = {LV: LA, LA: LV, ARCH: AORTA, TRUNK: RV, VEINS: LA, APPENDAGE: LA}


def find_site_reason(result: Result, frame: Frame, site: Site) -> UnmeasuredReason | None:
    """Return why an outline that the labels give at `site` would not be a measurement, or None if it would."""
    definition = SITE_DEFINITIONS[site]
    for structure in definition.structures:
        if reason := _find_boundary_reason(result, frame, structure):
            return reason
    if site in _ROOT_SITES and any(warning.code is WarningCode.INDISTINCT_ROOT for warning in frame.warnings):
        return UnmeasuredReason.INDISTINCT_ROOT
    return UnmeasuredReason.SPARSE_SLICES if result.grid.spacing.max() > definition.max_spacing_mm else None


def _find_boundary_reason(result: Result, frame: Frame, structure: Structure) -> UnmeasuredReason | None:
    reason = find_unmeasured_reason(result, frame, structure)
    if reason not in _EXTENT_REASONS:
        return reason
    for shared_reason in _SHARED_REASONS:
        if shared_reason in frame.unmeasured.values():
            return shared_reason
    neighbor = _NEIGHBORS.get(structure)
    if neighbor and frame.unmeasured.get(neighbor.label) in _NEIGHBOR_REASONS:
        return frame.unmeasured[neighbor.label]
    # Only the network finds these branches in the image. The other methods take them from their atlas or template.
    if structure in (VEINS, APPENDAGE) and result.method not in (WholeHeartMethod.NETWORK, None):
        return UnmeasuredReason.EXTENT_FROM_PRIOR
    return None
