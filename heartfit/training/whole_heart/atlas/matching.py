"""Registers an atlas to a training case by its labels, and also by its image if it has one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from heartfit.geometry.grid import build_aligned_grid
from heartfit.image.volume import Volume
from heartfit.options import SimilarityMetric
from heartfit.registration.objective import PyramidLevel, SimilarityTerm
from heartfit.registration.warp import Warp
from heartfit.whole_heart.atlas.atlas import Atlas, compute_heart_center, compute_heart_size_mm
from heartfit.whole_heart.atlas.cases import LoadedCase
from heartfit.whole_heart.atlas.label_registration import build_channel_terms
from heartfit.whole_heart.atlas.propagation import (
    MovingImage,
    TermFactory,
    build_initial_warp,
    run_affine_stage,
    run_free_form_stages,
    run_locally_affine_stages,
)
from heartfit.whole_heart.settings import FreeFormStage, WholeHeartSettings

LABEL_REGISTRATION_SETTINGS = WholeHeartSettings(
    affine_prior_weight=0.05,
    locally_affine_evaluation_count=10,
    locally_affine_prior_weight=0.1,
    free_form_stages=(
        FreeFormStage(2.8, 3.0),
        FreeFormStage(2.0, 3.0),
        FreeFormStage(2.0, 2.5),
        FreeFormStage(1.4, 3.0),
        FreeFormStage(1.4, 2.5),
    ),
)
JOINT_REGISTRATION_SETTINGS = WholeHeartSettings(
    free_form_stages=(FreeFormStage(1.4, 4.0), FreeFormStage(1.0, 5.0), FreeFormStage(1.0, 3.5))
)


def build_label_terms(
    atlas: Atlas, labels: Volume, to_case_labels: Mapping[int, int] | None = None, ignored_labels: Sequence[int] = ()
) -> TermFactory:
    """Build the similarity term between an atlas's labels and a case's.

    The channels are the bits of a label's rank. They distinguish as many labels as one mask per label, at less cost.

    Args:
        atlas: The fixed side of the registration.
        labels: The case's label map.
        to_case_labels: Maps the atlas's label values to the case's, where they differ.
        ignored_labels: The atlas's labels that the case lacks. The term has no weight in and around them.
    """
    case_labels = np.flatnonzero(np.bincount(labels.values.ravel()))
    label_to_rank = np.zeros(256, np.uint8)
    label_to_rank[case_labels[case_labels > 0]] = np.arange(np.count_nonzero(case_labels)) + 1
    bit_count = int(label_to_rank.max()).bit_length()

    def encode_ranks(label_map: Volume, spacing_mm: float) -> Volume:
        grid = build_aligned_grid(label_map.grid, spacing_mm)
        ranks = label_to_rank[label_map.values]
        masks = ((ranks >> bit & 1).astype(np.float32) for bit in range(bit_count))
        return Volume(np.array([Volume(mask, label_map.grid).resample(grid).values for mask in masks]), grid)

    atlas_labels = remap_labels(atlas.labels, to_case_labels or {})
    fixed = encode_ranks(atlas_labels, atlas.step_mm)
    moving = encode_ranks(labels, atlas.step_mm * compute_heart_size_mm(labels) / compute_heart_size_mm(atlas_labels))
    return build_channel_terms(fixed, moving, ignored_labels)


def register_to_labels(
    atlas: Atlas, labels: Volume, to_case_labels: Mapping[int, int] | None = None, ignored_labels: Sequence[int] = ()
) -> Warp:
    """Return the warp from an atlas to a label map. The arguments are those of `build_label_terms`."""
    terms = build_label_terms(atlas, labels, to_case_labels, ignored_labels)
    comparable_labels = remap_labels(atlas.labels, {**(to_case_labels or {}), **dict.fromkeys(ignored_labels, 0)})
    scale = compute_heart_size_mm(labels) / compute_heart_size_mm(comparable_labels)
    center = compute_heart_center(labels) + scale * (atlas.center - compute_heart_center(comparable_labels))
    warp = build_initial_warp(atlas, center, scale * atlas.size_mm)
    for _ in range(2):
        warp = run_affine_stage(atlas, terms, warp, LABEL_REGISTRATION_SETTINGS)
    warp = run_locally_affine_stages(atlas, terms, warp, LABEL_REGISTRATION_SETTINGS)
    return run_free_form_stages(atlas, terms, warp, LABEL_REGISTRATION_SETTINGS)


def register_to_labels_and_image(atlas: Atlas, case: LoadedCase, warp: Warp, label_terms: TermFactory) -> Warp:
    """Refine `warp` so that the images also align, while `label_terms` keep the labels aligned.

    Returns `warp` unchanged if the case has no image.
    """
    if case.image is None:
        return warp
    settings = JOINT_REGISTRATION_SETTINGS
    image_terms = MovingImage(case.image).build_term_factory(SimilarityMetric.CORRELATION, settings.window_voxels)

    def build_terms(level: PyramidLevel, spacing_mm: float) -> list[SimilarityTerm]:
        return [*image_terms(level, spacing_mm), *label_terms(level, spacing_mm)]

    return run_free_form_stages(atlas, build_terms, warp, settings)


def remap_labels(labels: Volume, mapping: Mapping[int, int]) -> Volume:
    """Return a label map with its values replaced by `mapping`. Values that `mapping` lacks are kept."""
    lookup_table = np.arange(256, dtype=np.uint8)
    lookup_table[list(mapping)] = list(mapping.values())
    return replace(labels, values=lookup_table[labels.values])
