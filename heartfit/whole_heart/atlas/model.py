"""A whole-heart model: a mean atlas with its displacement fields, or a pool of labeled cases."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from heartfit.errors import InvalidOptionError
from heartfit.geometry.grid import Grid
from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY
from heartfit.image.volume import Volume
from heartfit.io.datasets.hvsmr import is_hvsmr
from heartfit.io.datasets.labeled_cases import LabeledCase, find_labeled_cases
from heartfit.io.models import MODEL_ARRAYS_FILENAME, MODEL_MANIFEST_FILENAME, SHIPPED_MODELS_DIRECTORY, read_model
from heartfit.learning.unet import Weights
from heartfit.options import CaseSelection, Modality
from heartfit.parallel import cache_across_threads, map_in_threads
from heartfit.result.metadata import ModelIdentity
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.cases import LoadedCase, get_common_modality, load_case

WHOLE_HEART_MODEL_KIND = "whole-heart"
# The strides at which a mean atlas stores its image and labels, and its displacement fields and weights.
STORED_STRIDE = 0.5
DISPLACEMENT_FIELD_STRIDE = 2.8
# The quantization of the stored image and displacement fields.
GRAY_LEVELS_PER_UNIT = 255 / MAX_NORMALIZED_INTENSITY
DISPLACEMENT_UNITS_PER_MM = 8
NETWORK_KEY_PREFIX = "network."
COARSE_NETWORK_KEY_PREFIX = "coarse_network."
HVSMR_NOTE = (
    "The atlases have HVSMR's labels: the aorta includes its arch and descending part, the pulmonary trunk its "
    "branches, and the left atrium its veins. The ventricles leave out their papillary muscles."
)


@dataclass(frozen=True, eq=False)
class WholeHeartModel:
    """The atlases of one modality.

    Attributes:
        atlases: One mean atlas, or one atlas per case of a pool.
        notes: Warning texts that apply to every result of the model.
        network: The weights of the labeling network. It requires an atlas that has all of its classes.
        coarse_network: The weights of the atlas-free network, whose labels are a prior of `network`.
    """

    identity: ModelIdentity
    modality: Modality
    atlases: tuple[Atlas, ...]
    notes: tuple[str, ...] = ()
    network: Weights | None = None
    coarse_network: Weights | None = None

    @property
    def has_displacement_fields(self) -> bool:
        """Whether this is a mean atlas, and not a pool."""
        return bool(self.atlases[0].displacement_fields)


@cache_across_threads
def load_shipped_atlas_model(modality: Modality) -> WholeHeartModel:
    """Load the mean atlas and the networks that ship with HeartFit, once per process."""
    directory = SHIPPED_MODELS_DIRECTORY / f"{WHOLE_HEART_MODEL_KIND}-{modality}"
    return deserialize_atlas_model(*read_model(WHOLE_HEART_MODEL_KIND, directory))


def load_atlas_model(path: Path, selection: CaseSelection | None = None) -> WholeHeartModel:
    """Load a directory made by `heartfit train whole-heart`, or a directory of labeled cases as a pool.

    Raises:
        InvalidOptionError: `selection` is given for a trained model.
        InputError: The directory is neither.
    """
    selection = selection or CaseSelection()
    has_model_files = (path / MODEL_MANIFEST_FILENAME).exists() or (path / MODEL_ARRAYS_FILENAME).exists()
    if has_model_files or not path.is_dir():
        if selection != CaseSelection():
            raise InvalidOptionError(
                f"`mapping`, `only`, `skip` and `where` require a directory of labelled cases as `model`, but '{path}' "
                "is not one. Omit them.",
                "cases",
            )
        return deserialize_atlas_model(*read_model(WHOLE_HEART_MODEL_KIND, path))
    cases = [case for case in find_labeled_cases(path, selection) if case.image_path]
    identity = _compute_pool_identity(cases)
    modality, atlases = build_atlas_pool(map_in_threads(load_case, cases))
    return WholeHeartModel(identity, modality, atlases, get_dataset_notes(path, selection))


def get_dataset_notes(directory: Path, selection: CaseSelection) -> tuple[str, ...]:
    """Return the notes of a model that is made from the cases in `directory`."""
    return (HVSMR_NOTE,) if is_hvsmr(directory) and not selection.mapping else ()


def build_atlas_pool(cases: Sequence[LoadedCase]) -> tuple[Modality, tuple[Atlas, ...]]:
    """Return the cases' common modality, and one atlas for each case that has an image."""
    return get_common_modality(cases), tuple(Atlas(case.image, case.labels) for case in cases if case.image)


def serialize_atlas_model(
    atlas: Atlas,
    modality: Modality,
    notes: Sequence[str] = (),
    network: Weights | None = None,
    coarse_network: Weights | None = None,
) -> dict[str, np.ndarray]:
    """Return the stored arrays of a mean atlas, whose image must lie on the grid of its labels."""
    label_grid = atlas.labels.grid
    field_grid = atlas.displacement_fields[0].grid
    weights = atlas.weights.resample(field_grid).values if atlas.weights else np.ones(field_grid.shape)
    fields = np.array([field.values for field in atlas.displacement_fields])
    return {
        "modality": np.array(str(modality)),
        "notes": np.array(notes, str),
        "image": np.rint(atlas.image.values * GRAY_LEVELS_PER_UNIT).astype(np.uint8),
        "images": np.array(atlas.image_count),
        "labels": atlas.labels.values,
        "grid": np.vstack([label_grid.origin, label_grid.steps]),
        "trust": weights.astype(np.float16),
        "paths": np.rint(fields * DISPLACEMENT_UNITS_PER_MM).astype(np.int16),
        "path_grid": np.vstack([field_grid.origin, field_grid.steps]),
        **_serialize_network(network, NETWORK_KEY_PREFIX),
        **_serialize_network(coarse_network, COARSE_NETWORK_KEY_PREFIX),
    }


def deserialize_atlas_model(identity: ModelIdentity, arrays: Mapping[str, np.ndarray]) -> WholeHeartModel:
    """Build a model from the arrays of `serialize_atlas_model`."""
    labels = arrays["labels"]
    weights = arrays["trust"].astype(np.float32)
    fields = arrays["paths"] / np.float32(DISPLACEMENT_UNITS_PER_MM)
    label_grid = Grid(labels.shape, arrays["grid"][0], arrays["grid"][1:])
    field_grid = Grid(weights.shape, arrays["path_grid"][0], arrays["path_grid"][1:])
    atlas = Atlas(
        image=Volume(arrays["image"] / np.float32(GRAY_LEVELS_PER_UNIT), label_grid),
        labels=Volume(labels, label_grid),
        weights=Volume(weights, field_grid),
        displacement_fields=tuple(Volume(field, field_grid) for field in fields),
        image_count=int(arrays["images"]),
    )
    return WholeHeartModel(
        identity=identity,
        modality=Modality(str(arrays["modality"])),
        atlases=(atlas,),
        notes=tuple(arrays["notes"].tolist()),
        network=_deserialize_network(arrays, NETWORK_KEY_PREFIX),
        coarse_network=_deserialize_network(arrays, COARSE_NETWORK_KEY_PREFIX),
    )


def _serialize_network(weights: Weights | None, prefix: str) -> dict[str, np.ndarray]:
    return {prefix + name: values.astype(np.float16) for name, values in (weights or {}).items()}


def _deserialize_network(arrays: Mapping[str, np.ndarray], prefix: str) -> Weights | None:
    weights = {key.removeprefix(prefix): arrays[key].astype(np.float32) for key in arrays if key.startswith(prefix)}
    return weights or None


def _compute_pool_identity(cases: Sequence[LabeledCase]) -> ModelIdentity:
    digest = hashlib.sha256()
    for case in cases:
        for path in filter(None, (case.image_path, case.labels_path)):
            digest.update(path.read_bytes())
    return ModelIdentity(f"pool of {len(cases)} cases", digest.hexdigest(), "that of the cases")
