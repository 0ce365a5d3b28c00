"""Reads and writes model directories: plain arrays, never pickles, and a manifest that states their provenance."""

import hashlib
import io
import json
import logging
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from heartfit.errors import ModelError
from heartfit.io.formats import write_arrays, write_json
from heartfit.io.model_schema import find_schema_violations
from heartfit.result.metadata import ModelIdentity

logger = logging.getLogger(__name__)

MODEL_FORMAT_VERSION = 1
MODEL_ARRAYS_FILENAME = "arrays.npz"
MODEL_MANIFEST_FILENAME = "manifest.json"
SHIPPED_MODELS_DIRECTORY = Path(__file__).parents[1] / "models"


def read_model(kind: str, directory: Path | None = None) -> tuple[ModelIdentity, Mapping[str, np.ndarray]]:
    """Read a model, and verify its hash.

    Args:
        kind: The kind that the manifest must state: a key of `model_schema.ARRAY_SHAPES`.
        directory: The model's directory, or either file in it. If None, the shipped model named `kind`.

    Returns:
        The model's identity, and its arrays by name. A shipped model's arrays are decompressed on each access;
        those of any other model are loaded at once and checked against the schema.

    Raises:
        ModelError: The model is incomplete or damaged, is of another kind, or has a newer format.
    """
    directory = directory or SHIPPED_MODELS_DIRECTORY / kind
    if directory.name in (MODEL_ARRAYS_FILENAME, MODEL_MANIFEST_FILENAME):
        directory = directory.parent
    try:
        manifest = json.loads((directory / MODEL_MANIFEST_FILENAME).read_bytes())
        if manifest["format_version"] > MODEL_FORMAT_VERSION:
            raise ModelError(f"The model '{directory}' comes from a newer HeartFit. Upgrade HeartFit to use it.")
        if manifest["kind"] != kind:
            raise ModelError(f"'{directory}' is a {manifest['kind']} model. Give a {kind} model.")
        identity = ModelIdentity(manifest["name"], manifest["sha256"], manifest["licence"])
        content = (directory / MODEL_ARRAYS_FILENAME).read_bytes()
        archive = np.load(io.BytesIO(content), allow_pickle=False)
    except ModelError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(
            f"'{directory}' is not a complete HeartFit model. Give a directory made by `heartfit train`, "
            f"with its {MODEL_MANIFEST_FILENAME} and {MODEL_ARRAYS_FILENAME}."
        ) from error
    if hashlib.sha256(content).hexdigest() != identity.sha256:
        raise ModelError(
            f"The model '{directory}' is damaged: {MODEL_ARRAYS_FILENAME} does not match its manifest. Copy it again."
        )
    logger.debug("Read the %s model '%s' from %s", kind, identity.name, directory)
    if directory.parent == SHIPPED_MODELS_DIRECTORY:
        return identity, archive
    return identity, _load_validated_arrays(kind, archive, directory)


def write_model(kind: str, directory: Path, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, object]) -> None:
    """Write a model into an existing directory. `metadata` must have at least the keys `name` and `licence`."""
    arrays_path = directory / MODEL_ARRAYS_FILENAME
    write_arrays(arrays_path, arrays)
    digest = hashlib.sha256(arrays_path.read_bytes()).hexdigest()
    manifest = {"format_version": MODEL_FORMAT_VERSION, "kind": kind, **metadata, "sha256": digest}
    write_json(directory / MODEL_MANIFEST_FILENAME, manifest)


def _load_validated_arrays(kind: str, archive: Mapping[str, np.ndarray], directory: Path) -> dict[str, np.ndarray]:
    try:
        arrays = {name: np.asarray(archive[name]) for name in archive}
        violation = next(find_schema_violations(kind, arrays), None)
    except (ValueError, TypeError, IndexError, EOFError, zipfile.BadZipFile, zlib.error):
        violation = f"{MODEL_ARRAYS_FILENAME} holds something other than plain arrays"
    if violation:
        raise ModelError(f"The model '{directory}' cannot be used: {violation}. Make it with `heartfit train`.")
    return arrays
