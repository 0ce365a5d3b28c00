"""Renames the chamber or the great artery at a point, as the user identifies it."""

import numpy as np
from scipy import ndimage

from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import InvalidOptionError
from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import AORTA, ARCH, BRANCHES, CHAMBERS, LV, LV_WALL, TRUNK, Structure, get_structure
from heartfit.whole_heart.mesh.initialization import downsample_labels
from heartfit.whole_heart.quality.checks import update_withheld_reasons
from heartfit.whole_heart.quality.connections import check_connections

RELABELED_STRUCTURES = (*CHAMBERS, AORTA, TRUNK)
# The distal part of an artery follows its proximal part.
DISTAL_PARTS = {AORTA: ARCH, TRUNK: BRANCHES}
# Two labels are one cavity if they share this fraction of the smaller one's surface.
MIN_SHARED_SURFACE_FRACTION = 0.3
# A label is two chambers if it narrows to this fraction of the smaller one's radius, and that one has this fraction
# of the larger one's radius.
MAX_NECK_RATIO = 0.6
MIN_LOBE_RADIUS_RATIO = 0.5
NECK_LEVEL_COUNT = 8
# The reasons that depend on where a structure's voxels lie, and so move with them.
_VOXEL_REASONS = (UnmeasuredReason.CUT_BY_FIELD_OF_VIEW, UnmeasuredReason.NO_CONTRAST)


def relabel_frame(result: Result, frame_index: int, point: np.ndarray, structure_key: str) -> Result:
    """Give the cavity at a (3,) LPS `point` in mm the label of `structure_key`. The frame is then outdated.

    Raises:
        InvalidOptionError: The structure is no chamber or great artery of the result, or `point` lies in none.
    """
    target = _find_target(result, structure_key)
    frame = result.frame(frame_index)
    index = np.rint(result.grid.to_index(point)).astype(int)
    source = _find_source(frame, index)
    if source is target:
        return result

    box = frame.bounding_box
    labels = frame.labels.copy()
    local_index = tuple(index - [extent.start for extent in box])
    is_exchange = _relabel_cavity(labels[box], crop_grid(result.grid, box), local_index, source, target)
    edited = result.with_labels(frame_index, labels).frame(frame_index)
    edited = _update_reasons(edited, frame, source, target, is_exchange, result)
    return result.with_frame(check_connections(edited, result.grid))


def _find_target(result: Result, structure_key: str) -> Structure:
    choices = {structure.key: structure for structure in RELABELED_STRUCTURES if structure in result.structures}
    if structure_key not in choices:
        raise InvalidOptionError(f"`structure='{structure_key}'` is not one of {', '.join(choices)}.", "structure")
    return choices[structure_key]


def _find_source(frame: Frame, index: np.ndarray) -> Structure:
    is_inside = ((index >= 0) & (index < frame.labels.shape)).all()
    label = int(frame.labels[tuple(index)]) if is_inside else 0
    for structure in RELABELED_STRUCTURES:
        if label in (structure.label, DISTAL_PARTS.get(structure, structure).label):
            return structure
    location = f"the label '{get_structure(label).name}'" if label else "no label"
    raise InvalidOptionError(f"`point` lies in {location}. Give a point inside a chamber or a great artery.", "point")


def _relabel_cavity(
    labels: np.ndarray, grid: Grid, index: tuple[int, ...], source: Structure, target: Structure
) -> bool:
    """Relabel in place, and return whether the previous `target` has become `source`."""
    source_mask, target_mask = _build_mask(labels, source), _build_mask(labels, target)
    components, _ = ndimage.label(source_mask)
    clicked_mask = components == components[index]
    if source in CHAMBERS:
        clicked_mask = _select_lobe(clicked_mask, grid, index)
    # A heart has one of each. So if the whole of `source` is renamed, a separate `target` must be that `source`.
    is_exchange = (
        2 * clicked_mask.sum() > source_mask.sum()
        and (source not in CHAMBERS or (clicked_mask == (components == components[index])).all())
        and target_mask.any()
        and not _is_one_cavity(clicked_mask, target_mask)
    )
    if is_exchange:
        clicked_mask = source_mask
    previous_labels = labels.copy()
    _rename(labels, previous_labels, clicked_mask, source, target)
    if is_exchange:
        _rename(labels, previous_labels, target_mask, target, source)
    return bool(is_exchange)


def _build_mask(labels: np.ndarray, structure: Structure) -> np.ndarray:
    return (labels == structure.label) | (labels == DISTAL_PARTS.get(structure, structure).label)


def _rename(labels: np.ndarray, previous_labels: np.ndarray, mask: np.ndarray, old: Structure, new: Structure) -> None:
    labels[mask] = new.label
    if old in DISTAL_PARTS and new in DISTAL_PARTS:
        labels[mask & (previous_labels == DISTAL_PARTS[old].label)] = DISTAL_PARTS[new].label


def _is_one_cavity(first_mask: np.ndarray, second_mask: np.ndarray) -> bool:
    smaller_mask, larger_mask = sorted((first_mask, second_mask), key=np.count_nonzero)
    box = compute_bounding_box(smaller_mask, 1)
    shell_mask = ndimage.binary_dilation(smaller_mask[box]) & ~smaller_mask[box]
    return bool(larger_mask[box][shell_mask].mean() > MIN_SHARED_SURFACE_FRACTION)


def _select_lobe(mask: np.ndarray, grid: Grid, index: tuple[int, ...]) -> np.ndarray:
    """Return the side of `index` if a neck, such as a septal defect, divides the mask in two. Otherwise return it."""
    box = compute_bounding_box(mask)
    assert box  # The mask contains `index`.
    coarse = downsample_labels(Volume(np.ascontiguousarray(mask), grid), box)
    radii = ndimage.distance_transform_edt(np.pad(coarse.values, 1))[1:-1, 1:-1, 1:-1]
    for neck_radius in np.linspace(0, MAX_NECK_RATIO * radii.max(), NECK_LEVEL_COUNT + 1)[1:]:
        cores, _ = ndimage.label(radii > neck_radius)
        min_radius = max(neck_radius / MAX_NECK_RATIO, MIN_LOBE_RADIUS_RATIO * radii.max())
        lobe_values = np.unique(cores[radii >= min_radius])
        if len(lobe_values) > 1:
            is_other = ~np.isin(cores, lobe_values)
            nearest = ndimage.distance_transform_edt(is_other, return_distances=False, return_indices=True)
            padded = np.pad(cores[tuple(nearest)], 1, mode="edge")
            regions = Volume(padded, Grid(padded.shape, coarse.grid.to_world(-np.ones(3)), coarse.grid.steps))
            lobes = np.zeros(mask.shape, cores.dtype)
            lobes[box] = regions.sample_nearest_3xn(compute_voxel_positions_3xn(crop_grid(grid, box)))
            return mask & (lobes == lobes[index])
    return mask


def _update_reasons(
    edited: Frame, previous: Frame, source: Structure, target: Structure, is_exchange: bool, result: Result
) -> Frame:
    """Move the reasons that belong to the renamed voxels, and withhold a wall that was labeled around another LV."""
    reasons = dict(edited.unmeasured)
    moves = [(source, target), (target, source)] if is_exchange else [(source, target)]
    if is_exchange:
        for structure in (source, target):
            if reasons.get(structure.label) in _VOXEL_REASONS:
                del reasons[structure.label]
    for old, new in moves:
        if (reason := previous.unmeasured.get(old.label)) in _VOXEL_REASONS:
            reasons[new.label] = reason
    if not edited.voxel_counts[source.label]:
        reasons[source.label] = UnmeasuredReason.NOT_FOUND
    if LV in (source, target) and LV_WALL in result.structures:
        reasons.setdefault(LV_WALL.label, UnmeasuredReason.UNCERTAIN_LABELS)
    return update_withheld_reasons(edited, reasons, result.structures)
