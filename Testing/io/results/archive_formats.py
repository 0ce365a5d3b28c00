"""Archives small results and models of the current format in released/, where every later version must open them.

python -m Testing.io.results.archive_formats

Run it when a format's version goes up, and never replace an older archive. The scans are synthetic. All is derived
from the shipped models, under their licenses.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import heartfit
from heartfit.geometry.grid import build_aligned_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io import filenames, models
from heartfit.io.images import to_sitk
from heartfit.myocardium.model import NETWORK_NAMES, MedialModel
from heartfit.myocardium.phantom import generate_phantom
from heartfit.whole_heart import phantom as synthetic
from heartfit.whole_heart.atlas import model as whole_heart

ARCHIVE_DIRECTORY = Path(__file__).with_name("released")
STUMP_COUNT, MODE_COUNT = 2, 5


def write_result(result, directory):
    heartfit.save(
        heartfit.accept(heartfit.with_details(result, label="kept", height_cm=170, weight_kg=70), "AB"), directory
    )
    for name in (filenames.REPORT_FILENAME, filenames.THUMBNAIL_FILENAME):
        (directory / name).unlink()


def write_small_model(kind, directory, arrays, identity):
    directory.mkdir()
    models.write_model(kind, directory, arrays, {"name": "kept", "licence": identity.license})


def write_myocardium_samples(directory):
    model = MedialModel.load()
    scan = generate_phantom(model.priors)
    grid = replace(scan.grid, shape=scan.voxels[:, ::2, ::2].shape, steps=scan.grid.steps * [[1], [2], [2]])
    write_result(
        heartfit.segment_myocardium(to_sitk(np.rint(30 * scan.voxels[:, ::2, ::2]), grid)), directory / "myocardium"
    )
    arrays = {name: model.arrays[name] for name in model.arrays if not name.startswith(NETWORK_NAMES)}
    arrays |= {
        f"detectors.{name}": arrays[f"detectors.{name}"][:, :STUMP_COUNT]
        for name in ("features", "thresholds", "votes")
    }
    arrays |= {name: arrays[name][:MODE_COUNT] for name in ("shape.modes", "thickness.modes")}
    write_small_model("myocardium", directory / "myocardium-model", arrays, model.identity)


def write_whole_heart_samples(directory):
    scan = synthetic.generate_heart_phantom("ct", step_mm=2.5, scale=0.5)
    write_result(heartfit.segment_whole_heart(to_sitk(scan.voxels.round(-1), scan.grid)), directory / "whole-heart")
    model = whole_heart.load_shipped_atlas_model("ct")
    (atlas,) = model.atlases
    grid = build_aligned_grid(atlas.labels.grid, 4.0)
    labels = Volume(atlas.labels.sample_nearest_3xn(compute_voxel_positions_3xn(grid)), grid)
    coarse_atlas = replace(
        atlas, image=atlas.image.resample(grid), labels=labels, displacement_fields=atlas.displacement_fields[:1]
    )
    write_small_model(
        "whole-heart",
        directory / "whole-heart-model",
        whole_heart.serialize_atlas_model(coarse_atlas, "ct"),
        model.identity,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_myocardium_samples(Path(temporary_directory))
        write_whole_heart_samples(Path(temporary_directory))
        shutil.make_archive(
            ARCHIVE_DIRECTORY / f"results-{filenames.RESULT_FORMAT_VERSION}-models-{models.MODEL_FORMAT_VERSION}",
            "zip",
            temporary_directory,
        )
