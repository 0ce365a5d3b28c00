"""Fits an atlas to unlabeled scans, for the models that are trained on such model-labeled hearts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from heartfit.errors import FitError, InputError, NoHeartError
from heartfit.image.modality import restore_hounsfield_units, validate_modality
from heartfit.image.volume import Volume
from heartfit.io.images import read_scan
from heartfit.options import (
    Modality,
    ProgressCallback,
    ScanType,
    WholeHeartMethod,
    WholeHeartOptions,
)
from heartfit.result.metadata import ModelIdentity
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.model import WholeHeartModel, load_atlas_model, load_shipped_atlas_model
from heartfit.whole_heart.atlas.propagation import AtlasRegistration, align_atlas, deform_atlas
from heartfit.whole_heart.atlas_method import PropagationResult, propagate_atlases
from heartfit.whole_heart.localization.cropping import crop_heart, extract_frame_volume
from heartfit.whole_heart.localization.hint import LocationHint
from heartfit.whole_heart.localization.search import find_heart
from heartfit.whole_heart.settings import DEFAULT_SETTINGS, DiscreteSearchStage, WholeHeartSettings

SAPS_OPTIONS = WholeHeartOptions(method=WholeHeartMethod.SAPS)
# Slower and more accurate than the default.
THOROUGH_SETTINGS = WholeHeartSettings(
    discrete_search_stages=(DiscreteSearchStage(2.8, 3), DiscreteSearchStage(2.0, 3))
)
# The identity of a model that is still being trained.
UNFINISHED_IDENTITY = ModelIdentity("unfinished", "", "")


def propagate_to_scans(
    image_paths: Sequence[Path], model_directory: Path | None, progress: ProgressCallback
) -> Iterator[PropagationResult]:
    """Register an atlas to each scan in turn, by SAPS.

    Args:
        image_paths: Scans of one modality.
        model_directory: If None, the shipped model of the first scan's modality.
        progress: Receives each scan's similarity.

    Raises:
        InputError: A scan has another modality, or is fitted poorly, which would give wrong training labels.
    """
    model = load_atlas_model(model_directory) if model_directory else None
    for path in image_paths:
        volume = extract_frame_volume(restore_hounsfield_units(read_scan(path, None, ScanType.VOLUME)), 0)
        modality = validate_modality(volume.values)
        model = model or load_shipped_atlas_model(modality)
        if modality != model.modality:
            raise InputError(
                f"'{path}' has modality '{modality}', but the model or the other scans have '{model.modality}'. "
                "Train CT and MRI separately."
            )
        try:
            propagation = propagate_atlases(volume, model, SAPS_OPTIONS)
        except InputError as error:
            raise NoHeartError(f"No heart was found in '{path}'. Omit this scan, or give another `model`.") from error
        min_similarity = DEFAULT_SETTINGS.good_similarity[modality]
        if propagation.similarity < min_similarity:
            raise FitError(
                f"The atlas matches '{path}' poorly: similarity {propagation.similarity:.2f} is below "
                f"{min_similarity}. Omit this scan, or give a `model` of similar cases."
            )
        progress(f"{path.name}: match {propagation.similarity:.2f}")
        yield propagation


def fit_atlas_to_scan(atlas: Atlas, modality: Modality, volume: Volume) -> tuple[Volume, AtlasRegistration]:
    """Localize the heart and register the atlas to it, with `THOROUGH_SETTINGS`.

    Returns:
        The scan cropped to the heart, with normalized intensities, and the registration.
    """
    model = WholeHeartModel(UNFINISHED_IDENTITY, modality, (atlas,))
    localization = find_heart(volume, model, LocationHint(), THOROUGH_SETTINGS)
    _, moving_image = crop_heart(volume, modality, localization, THOROUGH_SETTINGS)
    alignment = align_atlas(atlas, moving_image, localization.warp, THOROUGH_SETTINGS)
    return moving_image.image, deform_atlas(atlas, moving_image, alignment.warp, THOROUGH_SETTINGS)
