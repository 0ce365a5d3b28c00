"""Every method of both pipelines on fixed real scans, through the public API.

    python -m Testing.reference_values.runs DATA

rewrites `expected.json`. Do that only for an intended change of results, and explain the difference in the commit.
These values detect regressions; they are no accuracy figures, since the shipped models learned from some scans.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import heartfit
from heartfit.io.images import read_labels
from heartfit.options import CaseSelection
from Testing.helpers import compute_dice

EXPECTED_PATH = Path(__file__).with_name("expected.json")
MEASUREMENT_SUFFIXES = ("_volume", "_edv", "_esv", "_mass", "_thickness_mean", "_thickness_max")

# For each structure, its value in the data set's labels and the HeartFit labels that it corresponds to.
ACDC_STRUCTURES = {"lv": (3, [1]), "rv": (1, [2]), "lv_wall": (2, [5])}
DECATHLON_STRUCTURES = {"la": (1, [3, 14])}
HVSMR_STRUCTURES = {
    "lv": (1, [1]),
    "rv": (2, [2]),
    "la": (3, [3, 12, 14]),
    "ra": (4, [4]),
    "aorta": (5, [6, 11]),
    "pulmonary_artery": (6, [7, 13]),
}


@dataclass(frozen=True)
class Run:
    """Paths are relative to the data directory, also those in `path_options`."""

    function_name: str
    image: str
    labels: str | None = None
    structures: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    path_options: dict = field(default_factory=dict)
    wall_thickness: bool = False


def define_acdc_run(stem, with_landmarks=False, **options):
    stem = f"acdc/{stem.partition('_')[0]}/{stem}"
    landmarks = {"landmarks": f"{stem}.mrk.json"} if with_landmarks else {}
    return Run("segment_myocardium", f"{stem}.nii.gz", f"{stem}_gt.nii.gz", ACDC_STRUCTURES, options, landmarks)


def define_decathlon_run(**options):
    stem = "decathlon/la_005"
    return Run("segment_whole_heart", f"{stem}_image.nii.gz", f"{stem}_label.nii.gz", DECATHLON_STRUCTURES, options)


def define_hvsmr_run(path_options=None, **options):
    paths = ("hvsmr/pat7_image.nii.gz", "hvsmr/pat7_label.nii.gz")
    return Run("segment_whole_heart", *paths, HVSMR_STRUCTURES, options, path_options or {})


RUNS = {
    "myocardium-network": define_acdc_run("patient005_frame01"),
    "myocardium-network-landmarks": define_acdc_run("patient025_frame01", with_landmarks=True),
    "myocardium-adaboost": define_acdc_run("patient070_frame01", with_landmarks=True, method="adaboost"),
    "myocardium-pca-thickness": define_acdc_run("patient025_frame01", with_landmarks=True, thickness_prior="pca"),
    "myocardium-dicom-cine": Run("segment_myocardium", "sunnybrook/SCD0000101"),
    "labels": Run(
        "from_labels", "acdc/patient025/patient025_frame01_gt.nii.gz", options={"mapping": {3: 1, 1: 2, 2: 5}}
    ),
    "whole-heart-network": define_hvsmr_run(),
    "whole-heart-network-ct": Run("segment_whole_heart", "ct/QIN-LSC-0003.nii.gz", wall_thickness=True),
    "whole-heart-network-msl": define_decathlon_run(localiser="msl"),
    "whole-heart-saps-nmi": define_decathlon_run(method="saps", similarity="nmi"),
    "whole-heart-mupps": define_hvsmr_run(method="mupps"),
    "whole-heart-maps": define_hvsmr_run({"model": "hvsmr"}, method="maps", fusion="patch", cases="pat[25]$"),
    "whole-heart-mesh": define_hvsmr_run(method="mesh"),
    "whole-heart-mesh-sparse": define_decathlon_run(method="mesh", shape_prior="sparse", detector="simulated-search"),
}


def compute_run_values(run, data_directory):
    """Return the Dice coefficient per structure, and the volumes, mass and thickness by key and frame."""
    options = run.options | {name: data_directory / path for name, path in run.path_options.items()}
    if "cases" in options:
        options["cases"] = CaseSelection(only=options["cases"])
    result = getattr(heartfit, run.function_name)(data_directory / run.image, **options)
    if run.wall_thickness:
        result = heartfit.with_wall_thickness(result)

    measurements = {}
    for measurement in heartfit.measure(result):
        is_per_frame_volume = len(result.frames) > 1 and measurement.key.endswith("_volume")
        if measurement.key.endswith(MEASUREMENT_SUFFIXES) and not is_per_frame_volume:
            measurements[f"{measurement.key}/{measurement.frame}"] = measurement.value
    dice = {}
    if run.labels:
        reference_labels, _ = read_labels(data_directory / run.labels)
        for name, (reference_value, label_values) in run.structures.items():
            prediction = np.isin(result.frames[0].labels, label_values)
            dice[name] = round(compute_dice(prediction, reference_labels == reference_value), 4)
    return {"dice": dice, "measurements": measurements}


if __name__ == "__main__":
    values = {name: compute_run_values(run, Path(sys.argv[1])) for name, run in RUNS.items()}
    EXPECTED_PATH.write_text(json.dumps(values, indent=2) + "\n")
