"""Scores the whole Sunnybrook cine, from DICOM and without landmarks, against its expert LV contours.

python benchmarks/sunnybrook.py DATA/sunnybrook
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from common import create_parser, get_measurement

from heartfit.api.segmentation import segment_myocardium
from heartfit.geometry.metrics import compute_overlap
from heartfit.geometry.rasterization import rasterize_contours
from heartfit.structures import LV

FRAMES_PER_SLICE = 20


def read_reference_cavities(directory, grid):
    """Return the expert's LV mask by frame index.

    Contour files number the images from 1, slice by slice, and put a pixel's center at 0.5.
    """
    segments_by_frame = defaultdict(list)
    for path in directory.glob("*_contours/i-contours/*.txt"):
        image_number = int(path.name.split("-")[2])
        header = pydicom.dcmread(directory / "SCD0000101" / f"{image_number}.dcm", stop_before_pixels=True)
        steps = np.reshape(header.ImageOrientationPatient, (2, 3)) * np.array(header.PixelSpacing)[::-1, None]
        points = grid.to_index((np.loadtxt(path) - 0.5) @ steps + header.ImagePositionPatient)
        frame_index = (image_number - 1) % FRAMES_PER_SLICE
        segments_by_frame[frame_index].append(np.stack([points, np.roll(points, 1, axis=0)], axis=1))
    masks = {}
    for frame_index, contours in segments_by_frame.items():
        segments = np.vstack(contours)
        masks[frame_index] = rasterize_contours(segments[:, 0, 0].round().astype(int), segments[..., 1:], grid.shape)
    return masks


def find_end_slices(mask):
    """Return the indices of the first and last slice that contain part of `mask`."""
    return np.flatnonzero(mask.any(axis=(1, 2)))[[0, -1]]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sunnybrook", type=Path)
    directory = parser.parse_args().sunnybrook
    result = segment_myocardium(directory / "SCD0000101", base="slices")
    cavities = sorted(read_reference_cavities(directory, result.grid).items(), key=lambda item: -item[1].sum())
    for phase, (frame_index, reference) in zip(("ED", "ES"), cavities, strict=True):
        prediction = result.frame(frame_index).labels == LV.label
        dice = compute_overlap(prediction, reference, [1])["dice"]
        print(
            f"{phase} (frame {frame_index}): LV Dice {dice:.3f}; "
            f"end slices {find_end_slices(prediction)}, the expert's {find_end_slices(reference)}"
        )
    ed_voxel_count, es_voxel_count = (reference.sum() for _, reference in cavities)
    measured_percent = get_measurement(result, "lv_ejection_fraction")
    reference_percent = 100 * (1 - es_voxel_count / ed_voxel_count)
    print(f"Ejection fraction {measured_percent:.1f} %, the expert's {reference_percent:.1f} %")
    print("Frames found for ED and ES:", *(frame.index for frame in result.phases or ()))
    print("Warnings:", *result.warnings, sep="\n  ")


if __name__ == "__main__":
    main()
