"""Writes a segmented frame as a labeled case, in the layout that training and atlas pools read."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.image.scan import Scan
from heartfit.io.atomic import create_directory_atomically
from heartfit.io.image_files.writer import write_scan
from heartfit.io.landmarks import write_landmarks
from heartfit.io.seg_nrrd import write_segmentation
from heartfit.result.result import Result


def write_training_case(
    directory: Path, scan: Scan, result: Result, frame_index: int, landmarks: np.ndarray | None = None
) -> str:
    """Add one frame's image, labels and landmarks to a directory of labeled cases.

    Args:
        directory: The directory of cases. No file in it is overwritten.
        scan: The scan that was segmented.
        result: The result that holds the labels.
        frame_index: The frame's index in `scan`.
        landmarks: (6, 3) landmarks of that frame in LPS mm. If None, no landmark file is written.

    Returns:
        The case's name: the first of "case001", "case002" and so on with which no file name starts.
    """
    frame = result.frame(frame_index)
    names = (f"case{case_number:03d}" for case_number in itertools.count(1))
    name = next(name for name in names if not any(directory.glob(f"{name}*")))
    image_filename = f"{name}_image.nrrd"
    labels_filename = f"{name}_label.seg.nrrd"

    hidden_directory = directory / f".{name}"
    with create_directory_atomically(hidden_directory) as staging_directory:
        write_scan(staging_directory / image_filename, replace(scan, voxels=scan.voxels[frame_index][None]))
        write_segmentation(staging_directory / labels_filename, frame.labels, result.grid, result.structures)
        if landmarks is not None:
            write_landmarks(staging_directory / f"{name}.mrk.json", landmarks)
    # Cases are discovered by their label files, so that file is moved last.
    for path in sorted(hidden_directory.iterdir(), key=lambda path: path.name == labels_filename):
        path.rename(directory / path.name)
    hidden_directory.rmdir()
    return name
