"""Times the short-axis fit, with its libraries loaded, against an nnU-Net-sized 2D network in PyTorch.

python benchmarks/short_axis_speed.py DATA

A cine is timed from its DICOM files to the saved result with its report, against the passes over its stack alone.
"""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import create_parser
from torch import nn

from heartfit.api.editing import correct
from heartfit.api.results import save
from heartfit.api.segmentation import segment_myocardium
from heartfit.io.images import read_scan
from heartfit.result.corrections import Corrections

REPEAT_COUNT = 3
PEER_WIDTHS = (32, 64, 128, 256, 512, 512)
PEER_SHAPE = (256, 224)
PATIENTS = ("patient005", "patient030", "patient055", "patient070", "patient095")
CINES = ("sunnybrook/SCD0000101", "bivme/dicom")


def build_peer_stage(input_width, output_width, stride):
    """Return nnU-Net's block of two convolutions."""
    return nn.Sequential(
        nn.Conv2d(input_width, output_width, 3, stride, 1),
        nn.InstanceNorm2d(output_width, affine=True),
        nn.LeakyReLU(inplace=True),
        nn.Conv2d(output_width, output_width, 3, 1, 1),
        nn.InstanceNorm2d(output_width, affine=True),
        nn.LeakyReLU(inplace=True),
    )


def build_peer_network():
    """Return a function that runs one pass over a stack, with random weights and without mirroring or an ensemble."""
    width_pairs = list(itertools.pairwise(PEER_WIDTHS))
    encoder = [
        build_peer_stage(1, PEER_WIDTHS[0], 1),
        *(build_peer_stage(fine, coarse, 2) for fine, coarse in width_pairs),
    ]
    decoder = [
        (nn.ConvTranspose2d(coarse, fine, 2, 2), build_peer_stage(2 * fine, fine, 1))
        for fine, coarse in reversed(width_pairs)
    ]
    classifier = nn.Conv2d(PEER_WIDTHS[0], 4, 1)

    @torch.inference_mode()
    def run_network(slice_count, batch_size):
        for features in torch.rand(slice_count, 1, *PEER_SHAPE).split(batch_size):
            skip_connections = []
            for stage in encoder:
                features = stage(features)
                skip_connections.append(features)
            for (upsample, stage), skip in zip(decoder, reversed(skip_connections[:-1]), strict=True):
                features = stage(torch.cat([upsample(features), skip], dim=1))
            classifier(features).argmax(dim=1)

    return run_network


def measure_seconds(function, *arguments):
    """Return the median duration of a call, after one warmup call."""
    end_times = []
    for _ in range(REPEAT_COUNT + 1):
        function(*arguments)
        end_times.append(time.perf_counter())
    return np.median(np.diff(end_times))


def measure_peer_seconds(run_network, slice_count):
    """Return the duration of the peer's pass over one stack, with the faster batch size."""
    return min(measure_seconds(run_network, slice_count, batch_size) for batch_size in (1, slice_count))


def segment_and_save(dicom_directory):
    with tempfile.TemporaryDirectory() as directory:
        save(segment_myocardium(dicom_directory), Path(directory) / "result")


def time_cine(run_network, dicom_directory):
    frame_count, slice_count, *_ = read_scan(dicom_directory).voxels.shape
    peer_seconds = frame_count * measure_peer_seconds(run_network, slice_count)
    seconds = measure_seconds(segment_and_save, dicom_directory)
    print(
        f"{dicom_directory}, {frame_count} frames of {slice_count} slices: peer {peer_seconds:.1f} s, "
        f"DICOM to report {seconds:.2f} s; the peer's time over HeartFit's {peer_seconds / seconds:.1f}"
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    run_network = build_peer_network()
    rows = []
    for patient in PATIENTS:
        stem = data_directory / "acdc" / patient / f"{patient}_frame01"
        scan = read_scan(f"{stem}.nii.gz")
        landmarks_path = f"{stem}.mrk.json"
        slice_count = scan.grid.shape[0]
        result = segment_myocardium(scan, landmarks_path)
        seconds = [
            measure_peer_seconds(run_network, slice_count),
            measure_seconds(segment_myocardium, scan, landmarks_path),
            measure_seconds(segment_myocardium, scan),
            measure_seconds(correct, result, scan, 0, Corrections(left_out=(slice_count // 2,))),
        ]
        rows.append(seconds)
        print(
            f"{patient}, {slice_count} slices: peer, landmarks given, detected, correction", np.round(seconds, 2), "s"
        )
    mean_seconds = np.mean(rows, axis=0)
    print(
        "Means",
        mean_seconds.round(2),
        "s; the peer's time over HeartFit's",
        (mean_seconds[0] / mean_seconds[1:3]).round(2),
    )
    for cine in CINES:
        time_cine(run_network, data_directory / cine)


if __name__ == "__main__":
    main()
