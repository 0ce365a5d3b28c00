"""The arrays that each kind of model must have, so that an invalid model is rejected before it is used."""

from collections.abc import Iterator, Mapping

import numpy as np

_MAX_UNET_LEVEL_COUNT = 10
_MIN_KERNEL_RANK = 4  # Two or three spatial axes, then input and output channels.

# The shape of each stored array, by model kind. A word is a variable: its length must be equal in all of a model's
# arrays. The keys are part of the model format, and must not change.
ARRAY_SHAPES = {
    "myocardium": {
        "triangles": "triangles 3",
        "sheets": "triangles",
        "template": "points 4",
        "landmarks": "6 3",
        "shape.mean": "points 3",
        "shape.modes": "modes points 3",
        "thickness.mean": "points",
        "thickness.deviation": "points",
        "thickness.step_mean": "edges",
        "thickness.step_deviation": "edges",
        "thickness.modes": "thickness_modes points",
        "thickness.noise_mm": "",
        "detectors.features": "detectors stumps",
        "detectors.thresholds": "detectors stumps",
        "detectors.votes": "detectors stumps",
        "detectors.bias": "detectors",
    },
    "long-axis": {"labeler.scores.bias": "28"},
    "whole-heart": {
        "modality": "",
        "notes": "notes",
        "image": "i j k",
        "images": "",
        "labels": "i j k",
        "grid": "4 3",
        "trust": "u v w",
        "paths": "paths 3 u v w",
        "path_grid": "4 3",
    },
    "whole-heart-mesh": {
        "triangles": "triangles 3",
        "sides": "triangles 2",
        "regions": "triangles",
        "links": "links 2",
        "link_weights": "links",
        "mean": "points 3",
        "modes": "modes points 3",
        "examples": "examples points 3",
        "blend": "points parts",
        "marks": "5",
        **{
            f"boosted.{modality}.{level}.{part}": "regions" if part == "bias" else "regions stumps"
            for modality in ("mri", "ct")
            for level in (0, 1)
            for part in ("features", "thresholds", "votes", "bias")
        },
        **{f"simulated-search.{modality}.caps": "2 triangles" for modality in ("mri", "ct")},
        **{f"simulated-search.{modality}.intervals": "2 2 3 triangles" for modality in ("mri", "ct")},
    },
    "localiser": {
        "modality": "",
        "boxes": "boxes 2 4",
        "pattern": "pattern 3",
        **{
            f"{name}_{part}": leading if part == "bias" else f"{leading} {name}_stumps"
            for name, leading in {"position": "", "orientation": "", "scale": "", "control_points": "points"}.items()
            for part in ("features", "thresholds", "votes", "bias")
        },
    },
    "appearance": {
        "modality": "",
        "middles": "4 3",
        "mean": "4 rays values",
        "units": "values",
        "modes": "modes length",
        "usual": "4",
    },
}


def find_schema_violations(kind: str, arrays: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Yield a clause, such as "the array 'mean' is missing", for each way in which `arrays` are not a `kind` model."""
    lengths_by_variable: dict[str, int] = {}
    for name, pattern in ARRAY_SHAPES[kind].items():
        if name not in arrays:
            yield _describe_missing_array(name)
        elif not _match_shape(arrays[name].shape, pattern.split(), lengths_by_variable):
            yield _describe_shape_mismatch(name, arrays[name].shape)
    for name, values in arrays.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            yield f"the array '{name}' holds values that are not finite"
    for network in sorted({name.partition(".")[0] for name in arrays if name.endswith(".kernel")}):
        if violation := _find_unet_violation(network, arrays):
            yield violation


def _match_shape(shape: tuple[int, ...], dimensions: list[str], lengths_by_variable: dict[str, int]) -> bool:
    """Compare a shape with numbers and variables. A variable's first occurrence defines its length."""
    expected_shape = tuple(
        int(dimension) if dimension.isdecimal() else lengths_by_variable.setdefault(dimension, length)
        for dimension, length in zip(dimensions, shape, strict=False)
    )
    return len(shape) == len(dimensions) and shape == expected_shape


def _find_unet_violation(network: str, arrays: Mapping[str, np.ndarray]) -> str | None:
    """Check that each layer exists, and that its input channels are the previous layer's output channels."""
    stored_levels = [level for level in range(_MAX_UNET_LEVEL_COUNT) if f"{network}.down{level}b.bias" in arrays]
    levels = range(max(stored_levels, default=0) + 1)
    encoder_layers = [f"down{level}{half}" for level in levels for half in "ab"]
    decoder_layers = [f"{step}{level}" for level in reversed(levels[:-1]) for step in ("narrow", "up")]
    channel_count = None
    for layer in (*encoder_layers, *decoder_layers, "last", "scores"):
        kernel_name = f"{network}.{layer}.kernel"
        bias_name = f"{network}.{layer}.bias"
        for name in (kernel_name, bias_name):
            if name not in arrays:
                return _describe_missing_array(name)
        kernel, bias = arrays[kernel_name], arrays[bias_name]
        if (
            kernel.ndim < _MIN_KERNEL_RANK
            or kernel.shape[-1:] != bias.shape
            or channel_count not in (None, kernel.shape[-2])
        ):
            return _describe_shape_mismatch(kernel_name, kernel.shape)
        channel_count = len(bias)
    return None


def _describe_missing_array(name: str) -> str:
    return f"the array '{name}' is missing"


def _describe_shape_mismatch(name: str, shape: tuple[int, ...]) -> str:
    return f"the array '{name}' has the shape {shape}, which does not fit the others"
