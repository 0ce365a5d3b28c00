"""Builds the shipped mesh model from public data, without any scan that is scored."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum, auto
from functools import partial
from pathlib import Path

import numpy as np

from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.parallel import map_in_threads
from heartfit.training.whole_heart.atlas.mean_atlas import create_label_only_atlas
from heartfit.training.whole_heart.datasets import (
    CT_SCORED_CASES,
    CT_UNSCORED_CASES,
    DECATHLON_CASES,
    HVSMR_SCORED_CASES,
    HVSMR_TEMPLATE_NUMBERS,
    LABELS_MISSING_IN_RODERO,
    TO_HVSMR_LABELS,
    get_ct_path,
    get_decathlon_case,
    get_hvsmr_case,
    read_case_image,
    read_case_labels,
    read_hvsmr_blood_pools,
    read_hvsmr_shape,
    read_rodero_shapes,
    read_volume,
)
from heartfit.training.whole_heart.mesh.annotation import MeshAnnotator
from heartfit.training.whole_heart.mesh.detectors import TrainingSample, train_boundary_detectors
from heartfit.training.whole_heart.mesh.shapes import build_shape_model_arrays, fit_template_to_labels
from heartfit.training.whole_heart.mesh.simulated_search import select_boundary_functions
from heartfit.training.whole_heart.mesh.template import build_mesh_template
from heartfit.training.whole_heart.model_labeling import UNFINISHED_IDENTITY, fit_atlas_to_scan
from heartfit.training.whole_heart.network.synthesis import extract_background_images
from heartfit.training.whole_heart.shipped_models import TrainingPipeline
from heartfit.whole_heart.mesh.model import deserialize_mesh_model

# The anatomical template's hearts, and three dilated ones. None has an image.
HVSMR_SHAPE_MODEL_NUMBERS = (*HVSMR_TEMPLATE_NUMBERS, 15, 17, 29)
# The only unscored case with an image and normal connections.
HVSMR_TRAINING_CASE = "pat0"


class SampleSource(StrEnum):
    """Where the labels of a training sample come from."""

    ATLAS = auto()
    EXPERT = auto()
    SYNTHETIC = auto()


# The total weight of each source's samples.
SOURCE_WEIGHTS = {
    Modality.MRI: {SampleSource.ATLAS: 1.0, SampleSource.EXPERT: 0.2, SampleSource.SYNTHETIC: 1.0},
    Modality.CT: {SampleSource.ATLAS: 1.0, SampleSource.SYNTHETIC: 1.0},
}


def build_mesh_model(pipeline: TrainingPipeline) -> dict[str, np.ndarray]:
    """Return the stored arrays of the mesh model: template, shape model and both types of detector."""
    pipeline.progress("Meshing the template")
    template, points = build_mesh_template(pipeline.template)
    annotator = MeshAnnotator(template, points, create_label_only_atlas(pipeline.template))
    pipeline.progress("Fitting it to the label maps")
    arrays = build_shape_model_arrays(template, points, fit_public_shapes(pipeline, annotator))
    model = deserialize_mesh_model(UNFINISHED_IDENTITY, dict(arrays))
    pipeline.progress("Fitting it to the scans")
    for modality, samples_by_source in annotate_public_scans(pipeline, annotator).items():
        pipeline.progress(f"Training the detectors for {modality.upper()}")
        samples = [
            replace(sample, weight=weight / len(samples_by_source[source]))
            for source, weight in SOURCE_WEIGHTS[modality].items()
            for sample in samples_by_source[source]
        ]
        arrays |= train_boundary_detectors(model, modality, samples)
        arrays |= select_boundary_functions(model, modality, samples)
    return arrays


def fit_public_shapes(pipeline: TrainingPipeline, annotator: MeshAnnotator) -> np.ndarray:
    """Return (hearts, N, 3) points: HVSMR's hearts, which lack the LV wall, then Rodero's, which lack most vessels."""
    fit_template = partial(fit_template_to_labels, annotator.template, annotator.points, annotator.anatomy)
    hvsmr_shapes = map_in_threads(
        lambda case_number: fit_template(read_hvsmr_shape(pipeline.data_directory, case_number), TO_HVSMR_LABELS),
        HVSMR_SHAPE_MODEL_NUMBERS,
    )
    rodero_shapes = map_in_threads(
        lambda labels: fit_template(labels, {}, LABELS_MISSING_IN_RODERO), read_rodero_shapes(pipeline.data_directory)
    )
    return np.array(hvsmr_shapes + rodero_shapes)


def annotate_public_scans(
    pipeline: TrainingPipeline, annotator: MeshAnnotator
) -> dict[Modality, dict[SampleSource, list[TrainingSample]]]:
    """Return the training samples. The real scans also provide the backgrounds of the synthetic ones."""
    data_directory = pipeline.data_directory
    samples: dict[Modality, dict[SampleSource, list[TrainingSample]]] = {}
    backgrounds = []
    for modality, scored_cases in ((Modality.MRI, HVSMR_SCORED_CASES), (Modality.CT, CT_SCORED_CASES)):
        (atlas,) = pipeline.build_atlas_model(modality, scored_cases).atlases
        samples[modality] = {source: [] for source in SOURCE_WEIGHTS[modality]}
        fits = []
        for scan, atrium_mask in _read_unscored_scans(data_directory, modality):
            samples[modality][SampleSource.ATLAS].append(
                annotator.annotate_with_atlas(scan, atlas, modality, atrium_mask)
            )
            fits.append(fit_atlas_to_scan(atlas, modality, scan))
        backgrounds.append(extract_background_images(fits, modality))
    hvsmr_case = get_hvsmr_case(data_directory, HVSMR_TRAINING_CASE)
    samples[Modality.MRI][SampleSource.EXPERT].append(annotator.annotate_hvsmr_case(hvsmr_case))
    for case_number in HVSMR_TEMPLATE_NUMBERS:
        lumen = read_hvsmr_blood_pools(data_directory, f"pat{case_number}")
        for modality, sample in annotator.synthesize_samples(lumen, backgrounds, seed=case_number):
            samples[modality][SampleSource.SYNTHETIC].append(sample)
    return samples


def _read_unscored_scans(data_directory: Path, modality: Modality) -> Iterator[tuple[Volume, np.ndarray | None]]:
    """Yield each scan with the mask of its left atrium, if it has one."""
    if modality == Modality.MRI:
        for name in DECATHLON_CASES:
            case = get_decathlon_case(data_directory, name)
            yield read_case_image(case), read_case_labels(case).values > 0
    else:
        for name in CT_UNSCORED_CASES:
            yield read_volume(get_ct_path(data_directory, name)), None
