"""CPU time and peak memory of each command, from DICOM to a result directory, at a typical size and at ten times that.

python benchmarks/input_size.py DATA
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
from common import build_heartfit_command, create_parser, run_measured_process

from heartfit.geometry.grid import Grid
from heartfit.image.volume import Volume
from heartfit.io.images import read_scan

CHEST_CT = "ct/QIN-LSC-0003.nii.gz"
ABDOMEN_SLICE_COUNT = 25


def write_dicom_series(data_directory, output_directory, grid, images, **attributes):
    """Write one file for each (slice index, trigger time in ms, pixels) of `images`, with a real header."""
    dataset = pydicom.dcmread(data_directory / "sunnybrook" / "SCD0000101" / "1.dcm")
    del dataset.NominalCardiacTriggerDelayTime
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.Rows, dataset.Columns = grid.shape[1:]
    dataset.PixelSpacing = grid.spacing[1:].round(5).tolist()
    dataset.ImageOrientationPatient = (grid.steps / grid.spacing[:, None])[[2, 1]].ravel().round(6).tolist()
    for instance_number, (slice_index, trigger_time_ms, pixels) in enumerate(images):
        dataset.InstanceNumber = instance_number
        dataset.SOPInstanceUID = f"1.2.{instance_number}"
        dataset.TriggerTime = trigger_time_ms
        dataset.ImagePositionPatient = grid.to_world(np.array([slice_index, 0, 0])).round(4).tolist()
        dataset.PixelData = pixels.astype("<i2").tobytes()
        dataset.save_as(output_directory / f"{instance_number}.dcm")


def write_ct(data_directory, output_directory, slice_count, slice_spacing_mm):
    """Write a chest CT of 512 x 512 pixels, extended downward by reflecting its lowest slices repeatedly."""
    scan = read_scan(data_directory / CHEST_CT)
    pixel_scale = scan.grid.shape[1] / 512
    chest_steps = scan.grid.steps * [[1], [pixel_scale], [pixel_scale]]
    chest_grid = Grid((scan.grid.shape[0], 512, 512), scan.grid.origin, chest_steps)
    chest = Volume(scan.voxels[0], scan.grid).resample(chest_grid).values
    slice_scale = slice_spacing_mm / chest_grid.spacing[0]
    source_indices = len(chest) - 1 - np.arange(slice_count)[::-1] * slice_scale
    reflected_indices = np.abs((source_indices + ABDOMEN_SLICE_COUNT) % (2 * ABDOMEN_SLICE_COUNT) - ABDOMEN_SLICE_COUNT)
    source_indices = np.where(source_indices < 0, reflected_indices, source_indices)
    grid = Grid((slice_count, 512, 512), chest_grid.origin, chest_steps * [[slice_scale], [1], [1]])
    images = ((index, None, chest[round(source_index)]) for index, source_index in enumerate(source_indices))
    write_dicom_series(
        data_directory, output_directory, grid, images, Modality="CT", SOPClassUID=pydicom.uid.CTImageStorage
    )


def write_cine(data_directory, output_directory, slice_count, frame_count):
    """Write the Sunnybrook cine, with its slices and frames repeated up to the given counts."""
    scan = read_scan(data_directory / "sunnybrook")
    source_frame_count, source_slice_count = scan.voxels.shape[:2]
    steps = scan.grid.steps * [[source_slice_count / slice_count], [1], [1]]
    grid = Grid((slice_count, scan.grid.shape[1], scan.grid.shape[2]), scan.grid.origin, steps)
    images = []
    for slice_index, frame_index in np.ndindex(slice_count, frame_count):
        source_frame = scan.voxels[frame_index * source_frame_count // frame_count]
        pixels = source_frame[slice_index * source_slice_count // slice_count]
        images.append((slice_index, 750 * frame_index / frame_count, pixels))
    write_dicom_series(data_directory, output_directory, grid, images)


def measure_command(name, command, write_study):
    """Print the cost of a `heartfit` command on the study that `write_study` writes to a directory."""
    with TemporaryDirectory() as directory:
        study_directory = Path(directory, "study")
        study_directory.mkdir()
        write_study(study_directory)
        arguments = build_heartfit_command(command, study_directory, "--out", Path(directory, "out"))
        status, lines, cpu_seconds, peak_mb = run_measured_process(arguments)
    outcome = lines[-1] if status else next(line for line in lines if line.startswith("LV"))
    print(f"{name}: {cpu_seconds:.0f} s, {peak_mb / 1024:.1f} GiB; {outcome}", flush=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    for slice_count, spacing_mm in ((200, 1.9), (2000, 0.9)):
        name = f"CT of 512 x 512 x {slice_count}, {slice_count * spacing_mm / 1000:.1f} m long"
        write_study = partial(write_ct, data_directory, slice_count=slice_count, slice_spacing_mm=spacing_mm)
        measure_command(name, "whole-heart", write_study)
    for slice_count, frame_count in ((12, 25), (30, 100)):
        write_study = partial(write_cine, data_directory, slice_count=slice_count, frame_count=frame_count)
        measure_command(f"Cine of {slice_count} slices x {frame_count} frames", "myocardium", write_study)


if __name__ == "__main__":
    main()
