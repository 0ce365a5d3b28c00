"""A frame's labels as a solid for a 3D printer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.geometry.grid import compute_bounding_box, crop_grid
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.printable_mesh import PoolSettings, VesselLabels, build_blood_pool, build_shell, find_contacts
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.surfaces import has_interpolable_slices
from heartfit.structures import (
    AORTA,
    ARCH,
    BLOOD_FLOW_PATHS,
    BLOOD_STRUCTURES,
    BRANCHES,
    IVC,
    LA,
    LV,
    RA,
    RV,
    SVC,
    TRUNK,
    VEINS,
    Structure,
)

# The pairs that a septal defect can join: ventricular, atrial, atrioventricular, outlet, sinus venosus and
# aortopulmonary. Labels do not tell such a defect from a septum that is too thin for the scan.
SEPTAL_PAIRS = (
    (LV, RV),
    (LA, RA),
    (LV, RA),
    (RV, LA),
    (RV, AORTA),
    (LV, TRUNK),
    (VEINS, SVC),
    (VEINS, RA),
    (LA, SVC),
    (LA, IVC),
    (AORTA, TRUNK),
)
OPEN_VESSELS = (
    VesselLabels((AORTA.label, ARCH.label), (LV.label, RV.label)),
    VesselLabels((TRUNK.label, BRANCHES.label), (LV.label, RV.label)),
    VesselLabels((SVC.label,), (RA.label,)),
    VesselLabels((IVC.label,), (RA.label,)),
    VesselLabels((VEINS.label,), (LA.label,)),
)
PARTITION_WARNING = (
    "Partitions were added where labels touch but blood does not normally flow, as between the aorta and an atrium. "
    "Turn them off to see the labels as they are."
)


@dataclass(frozen=True, kw_only=True)
class PrintOptions:
    """The keywords of `heartfit.cast` that shape the model."""

    shell_mm: float | None
    partitions: bool | None
    smoothing_mm: float
    open_ends: bool


def build_printable_model(
    frame: Frame, result: Result, structures: Sequence[Structure], options: PrintOptions
) -> tuple[Mesh, tuple[str, ...]]:
    """Build the blood pool of `structures` in a frame of `result`, or a shell around it.

    Returns:
        The closed mesh in LPS mm, and the texts of its warnings.
    """
    labels = frame.labels[frame.bounding_box]
    labels = np.where(np.isin(labels, [structure.label for structure in structures]), labels, 0)
    box = compute_bounding_box(labels) if labels.size else None
    if box is None:
        raise InputError("None of the selected structures has any labels. Choose others.")
    labels = labels[box]
    grid = crop_grid(crop_grid(result.grid, frame.bounding_box), box)
    is_septal = _build_pair_matrix(SEPTAL_PAIRS)
    settings = PoolSettings(
        smoothing_mm=options.smoothing_mm, interpolate_slices=has_interpolable_slices(result), is_passage=is_septal
    )
    if options.shell_mm is None:
        solid = build_blood_pool(labels, grid, settings)
    else:
        needs_partition = _build_pair_matrix(_select_partitioned_pairs(frame, options.partitions))
        open_vessels = OPEN_VESSELS if options.open_ends else ()
        solid = build_shell(labels, grid, settings, options.shell_mm, needs_partition, open_vessels)
    if not len(solid.mesh.triangles):
        raise InputError("The selected structures are too small or thin to make a solid. Choose others.")
    warnings = list(_describe_components(labels, solid.component_labels, structures))
    if options.shell_mm is not None and options.partitions is not False:
        warnings += _describe_septal_contacts(labels, find_contacts(labels, is_septal), bool(options.partitions))
    if solid.is_partitioned:
        warnings.append(PARTITION_WARNING)
    return solid.mesh, tuple(warnings)


def _describe_components(
    labels: np.ndarray, component_labels: np.ndarray, structures: Sequence[Structure]
) -> Iterator[str]:
    """Yield a warning for each absent structure, and one if the solid is not connected."""
    names_by_component: dict[int, list[str]] = {}
    for structure in structures:
        components = np.flatnonzero(np.bincount(component_labels[labels == structure.label])[1:]).tolist()
        name = f"{structure.name} (part)" if len(components) > 1 else structure.name
        for component in components:
            names_by_component.setdefault(component, []).append(name)
        if not components:
            yield f"Not in the model: {structure.name}; it has no labels, or too few."
    if len(names_by_component) > 1:
        listing = "; ".join(" + ".join(names) for names in names_by_component.values())
        yield (
            f"The model is in {len(names_by_component)} pieces that do not touch: {listing}. "
            "Add a structure that joins them."
        )


def _describe_septal_contacts(labels: np.ndarray, contact_mask: np.ndarray, is_closed: bool) -> Iterator[str]:
    """Yield one warning that names the pairs of `SEPTAL_PAIRS` that touch, if any do."""
    box = compute_bounding_box(contact_mask)
    if box is None:
        return
    pairs = [pair for pair in SEPTAL_PAIRS if find_contacts(labels[box], _build_pair_matrix([pair])).any()]
    listing = "; ".join(f"{first.name} and {second.name}" for first, second in pairs)
    if is_closed:
        yield f"Partitions close the septum between: {listing}. They hide any defect there."
    else:
        yield (
            f"Left open, as a septal defect would be: {listing}. If the image shows an intact septum, erase a gap "
            "between the labels, or close all septa (`partitions=True`)."
        )


def _select_partitioned_pairs(frame: Frame, partitions: bool | None) -> list[tuple[Structure, ...]]:
    """Return the pairs of structures that get a wall where they touch."""
    # In a malformed heart, any contact may be a true connection.
    is_malformed = any(warning.code is WarningCode.UNUSUAL_CONNECTION for warning in frame.warnings)
    if partitions is False or (partitions is None and is_malformed):
        return []
    open_pairs = [set(pair) for path in BLOOD_FLOW_PATHS for pair in itertools.pairwise(path)]
    if partitions is None:
        open_pairs += map(set, SEPTAL_PAIRS)
    return [pair for pair in itertools.combinations(BLOOD_STRUCTURES, 2) if set(pair) not in open_pairs]


def _build_pair_matrix(pairs: Iterable[tuple[Structure, ...]]) -> np.ndarray:
    """Return symmetric (256, 256) booleans, which are true at the label values of each pair."""
    is_pair = np.zeros((np.iinfo(np.uint8).max + 1,) * 2, bool)
    for first, second in pairs:
        is_pair[first.label, second.label] = True
    return is_pair | is_pair.T
