"""Builds the shipped MRI and CT atlases from public data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.io.images import read_scan
from heartfit.options import Modality, ProgressCallback
from heartfit.parallel import map_in_threads
from heartfit.registration.warp import Warp
from heartfit.structures import APPENDAGE
from heartfit.training.whole_heart.atlas.anatomy import (
    close_ventricles,
    enclose_lv_cavity,
    replace_left_atrium,
    resplit_arteries,
    trim_appendage,
    trim_wall,
)
from heartfit.training.whole_heart.atlas.matching import (
    build_label_terms,
    register_to_labels,
    register_to_labels_and_image,
)
from heartfit.training.whole_heart.atlas.mean_atlas import (
    add_displacement_fields,
    add_mean_image,
    create_label_only_atlas,
    recenter_atlas,
)
from heartfit.training.whole_heart.atlas.template import simulate_ct
from heartfit.training.whole_heart.datasets import (
    CT_CASES,
    DECATHLON_CASES,
    HVSMR_DILATED_NUMBERS,
    HVSMR_SCORED_CASES,
    HVSMR_TEMPLATE_NUMBERS,
    LABELS_MISSING_IN_RODERO,
    TO_DECATHLON_LABELS,
    TO_HVSMR_LABELS,
    get_ct_path,
    get_decathlon_case,
    get_hvsmr_case,
    read_hvsmr_shape,
    read_rodero_shapes,
)
from heartfit.training.whole_heart.model_labeling import fit_atlas_to_scan
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.cases import LoadedCase, load_case

ITERATION_COUNT = 3
SIMULATED_IMAGE_WEIGHT = 0.35
MIN_ATRIUM_VOTE_FRACTION = 0.45

SHAPE_CREDIT = (
    "HVSMR-2.0 (Pace et al., Scientific Data, 2024; CC BY 4.0); "
    "Rodero et al., PLoS Comput Biol 17(4):e1008851, 2021 (CC BY 4.0)"
)
# One network serves both modalities, so both models derive from all the data, and have the Decathlon's license.
SHIPPED_MODEL_METADATA = {
    "licence": "CC-BY-SA-4.0",
    "data": f"{SHAPE_CREDIT}; Medical Segmentation Decathlon, left atrium (Antonelli et al., Nature Communications, "
    "2022; CC BY-SA 4.0); TotalSegmentator torsos (Wasserthal et al., Radiology: AI 5(5):e230024, 2023; CC BY 4.0); "
    "model-labelled CTs from The Cancer Imaging Archive (Clark et al., J Digit Imaging 26:1045, 2013; CC BY)",
}


@dataclass(frozen=True)
class AtlasBuildConfig:
    """The inputs of one atlas.

    Attributes:
        data_directory: As `heartfit.training.whole_heart.datasets` describes it.
        progress: Receives a message at each iteration.
        excluded_cases: Names of the scans that the atlas must not use, so that it can be scored on them.
        include_label_only_shapes: Add displacement fields to hearts without an image. The atlas always has one
            to each of its scans.
    """

    data_directory: Path
    progress: ProgressCallback
    excluded_cases: Collection[str] = ()
    include_label_only_shapes: bool = True

    def filter_cases(self, names: Sequence[str]) -> list[str]:
        """Return the names that are not excluded."""
        return [name for name in names if name not in self.excluded_cases]


def build_shipped_atlas(modality: Modality, template: Volume, config: AtlasBuildConfig) -> Atlas:
    """Build the atlas of a modality from the anatomical template, and adjust its labels to its mean image."""
    build_atlas = build_ct_atlas if modality == Modality.CT else build_mri_atlas
    atlas, warps = build_atlas(template, config)
    labels = trim_wall(atlas.labels, atlas.image.values)
    labels = trim_appendage(labels, atlas.image.values)
    atlas = replace(atlas, labels=enclose_lv_cavity(resplit_arteries(labels)))
    if config.include_label_only_shapes:
        warps += _register_to_label_only_shapes(atlas, config)
    return add_displacement_fields(atlas, warps)


def build_mri_atlas(template: Volume, config: AtlasBuildConfig) -> tuple[Atlas, list[Warp]]:
    """Return the MRI atlas and its warp to each scan.

    HVSMR's images, registered by their labels, give the first mean image, with which the Decathlon's adult scans
    can be registered. If all HVSMR images are excluded, a simulated CT is close enough to bright-blood MRI.
    """
    directory = config.data_directory
    children = [load_case(get_hvsmr_case(directory, name)) for name in config.filter_cases(HVSMR_SCORED_CASES)]
    children = [replace(case, labels=close_ventricles(case.labels)) for case in children]
    adults = [load_case(get_decathlon_case(directory, name)) for name in config.filter_cases(DECATHLON_CASES)]
    atlas = create_label_only_atlas(template)
    warps = map_in_threads(lambda case: register_to_labels(atlas, case.labels, TO_HVSMR_LABELS), children)
    if children:
        atlas = add_mean_image(atlas, [case.image for case in children], warps)
    else:
        atlas = Atlas(simulate_ct(atlas, directory), template)

    def register_child(index: int) -> Warp:
        label_terms = build_label_terms(atlas, children[index].labels, TO_HVSMR_LABELS)
        return register_to_labels_and_image(atlas, children[index], warps[index], label_terms)

    def register_adult(case: LoadedCase) -> Warp:
        initial_warp = _register_by_image(atlas, case)
        label_terms = build_label_terms(atlas, case.labels, TO_DECATHLON_LABELS, [APPENDAGE.label])
        return register_to_labels_and_image(atlas, case, initial_warp, label_terms)

    for iteration in range(ITERATION_COUNT):
        config.progress(f"MRI, round {iteration + 1} of {ITERATION_COUNT}")
        warps = map_in_threads(register_child, range(len(children))) + map_in_threads(register_adult, adults)
        if iteration == ITERATION_COUNT - 2:
            atlas, warps = recenter_atlas(atlas, warps)
        atlas = add_mean_image(atlas, [case.image for case in (*children, *adults)], warps)
    config.progress("MRI, redrawing the left atrium")
    return _replace_atrium_by_consensus(atlas, adults), warps


def build_ct_atlas(template: Volume, config: AtlasBuildConfig) -> tuple[Atlas, list[Warp]]:
    """Return the CT atlas and its warp to each scan.

    A CT simulated from the template is registered to each scan. The scans' mean replaces it, and this repeats.
    Within the heart the simulation keeps `SIMULATED_IMAGE_WEIGHT`, so that edges do not drift off the labels.
    """
    simulated = Atlas(simulate_ct(create_label_only_atlas(template), config.data_directory), template)
    scans = (read_scan(get_ct_path(config.data_directory, name)) for name in config.filter_cases(CT_CASES))
    volumes = [Volume(scan.voxels[0], scan.grid) for scan in scans]
    atlas = simulated
    for iteration in range(ITERATION_COUNT):
        config.progress(f"CT, round {iteration + 1} of {ITERATION_COUNT}")
        fits = map_in_threads(partial(fit_atlas_to_scan, atlas, Modality.CT), volumes)
        images = [image for image, _ in fits]
        warps = [registration.warp for _, registration in fits]
        if iteration < ITERATION_COUNT - 1:
            simulated, warps = recenter_atlas(simulated, warps)
        atlas = add_mean_image(simulated, images, warps)
        weights = SIMULATED_IMAGE_WEIGHT * np.minimum(4 * apply_gaussian_filter(atlas.labels.values > 0, 2.0), 1)
        blended = atlas.image.values + weights * (simulated.image.values - atlas.image.values)
        atlas = replace(atlas, image=Volume(blended, atlas.image.grid))
    return atlas, warps


def _register_by_image(atlas: Atlas, case: LoadedCase) -> Warp:
    assert case.image is not None
    _, registration = fit_atlas_to_scan(atlas, Modality.MRI, case.image)
    return registration.warp


def _replace_atrium_by_consensus(atlas: Atlas, cases: Sequence[LoadedCase]) -> Atlas:
    """Use the consensus of the experts' atrium labels, registered by image alone as a new scan would be."""
    warps = map_in_threads(partial(_register_by_image, atlas), cases)
    masks = [
        case.labels.sample_nearest_3xn(warp.resample(atlas.labels.grid).transform_voxels_3xn()) > 0
        for case, warp in zip(cases, warps, strict=True)
    ]
    consensus = apply_gaussian_filter(np.mean(masks, axis=0), 1.0) > MIN_ATRIUM_VOTE_FRACTION
    return replace(atlas, labels=replace_left_atrium(atlas.labels, consensus))


def _register_to_label_only_shapes(atlas: Atlas, config: AtlasBuildConfig) -> list[Warp]:
    """Return the warps to label maps of hearts with normal connections."""
    config.progress("Adding the paths")
    case_numbers = (*HVSMR_TEMPLATE_NUMBERS, *HVSMR_DILATED_NUMBERS)
    hvsmr_shapes = [read_hvsmr_shape(config.data_directory, case_number) for case_number in case_numbers]
    rodero_shapes = read_rodero_shapes(config.data_directory)[::2]
    hvsmr_warps = map_in_threads(partial(register_to_labels, atlas, to_case_labels=TO_HVSMR_LABELS), hvsmr_shapes)
    rodero_warps = map_in_threads(
        partial(register_to_labels, atlas, ignored_labels=LABELS_MISSING_IN_RODERO), rodero_shapes
    )
    return hvsmr_warps + rodero_warps
