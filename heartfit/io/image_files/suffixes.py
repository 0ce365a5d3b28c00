"""The file names of images and label maps. Letter case is ignored.

This module imports no numerical library.
"""

import glob
import re
from pathlib import Path

NIFTI_IMAGE_IO = "NiftiImageIO"
IMAGE_IO_BY_SUFFIX = {
    ".nii": NIFTI_IMAGE_IO,
    ".nii.gz": NIFTI_IMAGE_IO,
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
IMAGE_SUFFIXES = tuple(IMAGE_IO_BY_SUFFIX)
DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")
SEGMENTATION_SUFFIX = ".seg.nrrd"

# A label map is named after its image, plus one of these tags. Other tools also use the generic ones for masks.
SPECIFIC_LABEL_TAGS = ("_gt", "_label", "_labels")
GENERIC_LABEL_TAGS = ("_seg", "_mask")
_SLICER_LABEL_TAG = ".seg"

_SUFFIX_PATTERN = re.compile(f"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})$", re.IGNORECASE)


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends in one of `IMAGE_SUFFIXES`."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def strip_image_suffix(name: str) -> str:
    """Return `name` without its image suffix, if it has one."""
    return _SUFFIX_PATTERN.sub("", name)


def get_image_io(path: Path) -> str | None:
    """Return the name of ITK's reader for `path`, or None for a directory or an unknown suffix."""
    if path.is_dir():
        return None
    name = path.name.lower()
    return next((image_io for suffix, image_io in IMAGE_IO_BY_SUFFIX.items() if name.endswith(suffix)), None)


def is_image_file(path: Path) -> bool:
    """Return whether `path` names a NIfTI, NRRD or MetaImage file. Any other input is treated as DICOM."""
    return get_image_io(path) is not None


def find_detached_data_files(path: Path) -> list[Path]:
    """Return the sorted voxel files beside a detached header; none for any other file."""
    if path.suffix.lower() not in DETACHED_HEADER_SUFFIXES:
        return []
    return sorted(path.parent.glob(f"{glob.escape(path.stem)}.*raw*"))


def split_label_filename(filename: str) -> tuple[str, str] | None:
    """Split a label map's file name into the case name and the lowercase tag.

    Returns:
        ("a", "_gt") for `a_gt.nii.gz` and for `a_gt.seg.nrrd`, ("a", ".seg") for `a.seg.nrrd`, and None if
        `filename` does not name a label map.
    """
    if not has_image_suffix(filename):
        return None
    stem = strip_image_suffix(filename)
    is_slicer_segmentation = stem.lower().endswith(_SLICER_LABEL_TAG)
    if is_slicer_segmentation:
        stem = stem[: -len(_SLICER_LABEL_TAG)]
    for tag in (*SPECIFIC_LABEL_TAGS, *GENERIC_LABEL_TAGS):
        if stem.lower().endswith(tag):
            return stem[: -len(tag)], tag
    return (stem, _SLICER_LABEL_TAG) if is_slicer_segmentation else None


def is_label_file(path: Path) -> bool:
    """Return whether `path` is named like a label map."""
    return split_label_filename(path.name) is not None
