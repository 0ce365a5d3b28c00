import json
import shutil

import numpy as np
import pytest

from heartfit.errors import ModelError
from heartfit.io.models import (
    MODEL_ARRAYS_FILENAME,
    MODEL_MANIFEST_FILENAME,
    SHIPPED_MODELS_DIRECTORY,
    read_model,
    write_model,
)

METADATA = {"name": "mine", "licence": "CC0-1.0"}


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(SHIPPED_MODELS_DIRECTORY / "whole-heart-mri", tmp_path / "model")


def update_manifest(directory, **changes):
    (directory / MODEL_MANIFEST_FILENAME).write_text(
        json.dumps(json.loads((directory / MODEL_MANIFEST_FILENAME).read_text()) | changes)
    )


def corrupt_one_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "shipped", sorted(SHIPPED_MODELS_DIRECTORY.glob(f"*/{MODEL_MANIFEST_FILENAME}")), ids=lambda path: path.parent.name
)
def test_read_model_accepts_copy_of_each_shipped_model(tmp_path, shipped):
    manifest = json.loads(shipped.read_text())
    identity, _ = read_model(manifest["kind"], shutil.copytree(shipped.parent, tmp_path / "model"))
    assert identity.sha256 == manifest["sha256"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: (directory / MODEL_ARRAYS_FILENAME).unlink(), "not a complete"),
        (
            lambda directory: (directory / MODEL_ARRAYS_FILENAME).write_bytes(
                (directory / MODEL_ARRAYS_FILENAME).read_bytes()[:9999]
            ),
            "not a complete",
        ),
        (lambda directory: (directory / MODEL_MANIFEST_FILENAME).write_text("[]"), "not a complete"),
        (lambda directory: corrupt_one_byte(directory / MODEL_ARRAYS_FILENAME), "damaged"),
        (lambda directory: update_manifest(directory, format_version=99), "newer HeartFit"),
        (lambda directory: update_manifest(directory, kind="myocardium"), "is a myocardium model"),
    ],
)
def test_read_model_rejects_damaged_newer_or_other_kind(model_copy, damage, message):
    damage(model_copy)
    with pytest.raises(ModelError, match=message):
        read_model("whole-heart", model_copy)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("shape.mean", None, "'shape.mean' is missing"),
        ("locator.up1.bias", None, "'locator.up1.bias' is missing"),
        ("shape.modes", lambda values: values[:, 1:], "'shape.modes' has the shape"),
        ("landmarks", np.ravel, "'landmarks' has the shape"),
        ("locator.up1.kernel", lambda values: values[:, :, 1:], "'locator.up1.kernel' has the shape"),
        ("template", lambda values: values * np.nan, "'template' holds values that are not finite"),
        ("sheets", lambda values: values.astype(object), "other than plain arrays"),
    ],
)
def test_read_model_names_missing_or_invalid_array(tmp_path, name, change, message):
    _, shipped = read_model("myocardium")
    arrays = {key: shipped[key] for key in shipped if not key.startswith("labeller")}
    arrays |= {key: arrays[key][:1] for key in arrays if key.startswith("detectors")}
    original = arrays.pop(name)
    write_model("myocardium", tmp_path, arrays | ({name: change(original)} if change else {}), METADATA)
    with pytest.raises(ModelError, match=message):
        read_model("myocardium", tmp_path)
