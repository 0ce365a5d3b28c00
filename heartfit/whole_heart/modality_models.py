"""Reads the auxiliary models that are trained for one modality: localizers and appearance models."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from heartfit.errors import ModelError
from heartfit.io.models import SHIPPED_MODELS_DIRECTORY, read_model
from heartfit.options import Modality


def read_modality_model(modality: Modality, kind: str, directory: Path | None) -> Mapping[str, np.ndarray]:
    """Return the arrays of the `kind` model in `directory`, or of the shipped one if it is None.

    Raises:
        ModelError: The model cannot be read, or was trained on another modality.
    """
    _, arrays = read_model(kind, directory or SHIPPED_MODELS_DIRECTORY / f"{kind}-{modality}")
    if str(arrays["modality"]) != modality:
        raise ModelError(
            f"The {kind} model '{directory}' was not trained on {modality.upper()}. Run `heartfit train {kind}` on "
            "such scans, or use the shipped model."
        )
    return arrays
