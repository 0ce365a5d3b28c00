"""Writes small DICOM files of a phantom whose value is known at every position and time."""

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

# Axes are the rows: along an image row, along a column, and the normal.
SHORT_AXIS = np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3
LONG_AXIS = SHORT_AXIS[[2, 0, 1]]
AXIAL = np.eye(3)
# With the normal along a real heart's long axis: left, anterior and inferior.
ANATOMICAL_SHORT_AXIS = np.array([[2, 1, 2], [-1, -2, 2], [2, -2, -1]]) / 3
ORIGIN_MM = np.array([-40.0, 25.0, 60.0])
SPACING_MM = (1.5, 2.0)
SHAPE = (10, 8)
CYCLE_MS = 800
ROUNDING_TOLERANCE = 0.6
PATIENT_IDENTITY = {"PatientName": "Doe^Jane", "PatientID": "PID4711", "StudyDate": "20200317"}
CT_OPTIONS = {"Modality": "CT", "SOPClassUID": pydicom.uid.CTImageStorage, "TriggerTime": None, "axes": AXIAL}


def evaluate_phantom(points, frame_index):
    """Return the phantom's values at (..., 3) LPS points."""
    return 3000 + (points - ORIGIN_MM) @ [3.0, 5.0, 7.0] + 100 * frame_index


def compute_expected_voxels(scan):
    points = scan.grid.to_world(np.moveaxis(np.indices(scan.grid.shape), 0, -1))
    return np.stack([evaluate_phantom(points, frame_index) for frame_index in range(len(scan.voxels))])


def create_dataset(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def create_image(
    position_mm,
    frame_index,
    axes=SHORT_AXIS,
    offset_mm=(0, 0),
    shape=SHAPE,
    intensity_offset=0,
    frame_interval_ms=CYCLE_MS / 4,
    **attributes,
):
    """Create one MR image at `position_mm` along the normal and `offset_mm` in plane."""
    origin = ORIGIN_MM + np.array([*offset_mm, position_mm]) @ axes
    points = origin + np.moveaxis(np.indices(shape), 0, -1) * SPACING_MM @ axes[[1, 0]]
    defaults = {
        "SOPClassUID": MRImageStorage,
        "SOPInstanceUID": generate_uid(),
        "StudyInstanceUID": "1.2.3",
        "SeriesNumber": 1,
        "SeriesInstanceUID": f"1.2.3.{attributes.get('SeriesNumber', 1)}",
        "SeriesDescription": "cine of Doe",
        "Modality": "MR",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ImagePositionPatient": [f"{value:.4f}" for value in origin],
        "ImageOrientationPatient": [f"{value:.6f}" for value in axes[:2].ravel()],
        "PixelSpacing": list(SPACING_MM),
        "SliceThickness": 8,
        "TriggerTime": round(frame_index * frame_interval_ms * (1 + position_mm / 400), 2),  # The RR varies by slice.
        "Rows": shape[0],
        "Columns": shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "PixelData": np.rint(evaluate_phantom(points, frame_index) + intensity_offset).astype("<u2").tobytes(),
    }
    dataset = create_dataset(**(PATIENT_IDENTITY | defaults | attributes))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def create_cine(
    positions_mm=range(0, 60, 10), frame_count=4, series_number=1, series_per_slice=False, first_instance=1, **options
):
    """Create one image per slice and frame, over one cardiac cycle. `options` are passed to `create_image`."""
    options.setdefault("frame_interval_ms", CYCLE_MS / max(frame_count, 3))
    return [
        create_image(
            position_mm,
            frame_index,
            SeriesNumber=series_number + slice_index if series_per_slice else series_number,
            InstanceNumber=first_instance + slice_index * frame_count + frame_index,
            **options,
        )
        for slice_index, position_mm in enumerate(positions_mm)
        for frame_index in range(frame_count)
    ]


def create_enhanced_image(images, slopes=None):
    """Combine images into the frames of one file, in the given order, with one rescale slope each."""
    slopes = slopes or [1] * len(images)
    dataset = create_image(0, 0, SOPClassUID=pydicom.uid.EnhancedMRImageStorage, SeriesNumber=images[0].SeriesNumber)
    dataset.NumberOfFrames = len(images)
    dataset.PixelData = b"".join(
        np.rint(np.frombuffer(image.PixelData, "<u2") / slope).astype("<u2").tobytes()
        for image, slope in zip(images, slopes, strict=True)
    )
    dataset.SharedFunctionalGroupsSequence = [
        create_dataset(
            PlaneOrientationSequence=[create_dataset(ImageOrientationPatient=dataset.ImageOrientationPatient)],
            PixelMeasuresSequence=[create_dataset(PixelSpacing=dataset.PixelSpacing, SliceThickness=8)],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        create_dataset(
            PlanePositionSequence=[create_dataset(ImagePositionPatient=image.ImagePositionPatient)],
            CardiacSynchronizationSequence=[create_dataset(NominalCardiacTriggerDelayTime=float(image.TriggerTime))],
            PixelValueTransformationSequence=[create_dataset(RescaleSlope=slope, RescaleIntercept=0)],
        )
        for image, slope in zip(images, slopes, strict=True)
    ]
    del dataset.ImagePositionPatient, dataset.ImageOrientationPatient, dataset.PixelSpacing, dataset.TriggerTime
    return dataset


def compress_image(dataset, compressor, scratch_path):
    """Compress a dataset's pixels in place with one of GDCM's compressors, and return it."""
    pixels = np.frombuffer(dataset.PixelData, "<u2").reshape(dataset.Rows, dataset.Columns)
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.SetFileName(str(scratch_path))
    writer.UseCompressionOn()
    writer.SetCompressor(compressor)
    writer.Execute(sitk.GetImageFromArray(pixels))
    encoded = pydicom.dcmread(scratch_path)
    assert encoded.file_meta.TransferSyntaxUID.is_compressed
    dataset.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID
    dataset["PixelData"] = encoded["PixelData"]
    return dataset


def save_datasets(directory, datasets):
    """Write the datasets under shuffled names without a suffix, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"IM{index}" for index in np.random.default_rng(0).permutation(len(datasets))]
    for path, dataset in zip(paths, datasets, strict=True):
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        if pydicom.__version__.startswith("2."):
            dataset.is_little_endian = True
            dataset.is_implicit_VR = dataset.file_meta.TransferSyntaxUID.is_implicit_VR
            dataset.save_as(path, write_like_original=False)
        else:
            dataset.save_as(path, enforce_file_format=True)
    return paths


def assert_is_phantom(scan, frame_count=4, slice_count=6, step_mm=10, warning_code=None):
    """Check the shape, spacing and every voxel, and that the scan has exactly the given warning or none."""
    assert scan.voxels.shape == (frame_count, slice_count, *SHAPE)
    assert scan.voxels.dtype == np.float32
    np.testing.assert_allclose(scan.grid.spacing, [step_mm, *SPACING_MM], atol=1e-3)
    np.testing.assert_allclose(scan.voxels, compute_expected_voxels(scan), atol=ROUNDING_TOLERANCE)
    assert [warning.code for warning in scan.warnings] == ([warning_code] if warning_code else [])
