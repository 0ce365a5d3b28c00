"""Checks that no file which could not be placed is a slice that the selected stack lacks."""

from collections import Counter

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.io.dicom.file_names import describe_files, is_in_ranges, list_file_names
from heartfit.io.dicom.headers import DicomFrame, DicomImage, SkippedFiles
from heartfit.io.dicom.layout import StackLayout
from heartfit.io.dicom.stacks import MIN_FRAME_RATIO


def account_for_skipped_files(
    skipped: SkippedFiles, frames: list[DicomFrame], layout: StackLayout, series: str | None
) -> list[QualityWarning]:
    """Return warnings for the skipped files that could belong to the stack, if they cannot be one of its end slices.

    A lost inner slice is interpolated, and a lost frame replaced. A lost end slice would go unnoticed, except in a
    volume, where the structures that it truncates are withheld.

    Args:
        skipped: The files of the study that gave no frame.
        frames: All frames of the study.
        layout: The selected stack.
        series: The user's choice, which rules out all other series.

    Raises:
        InputError: The files could hold a whole slice beyond those of the stack.
    """
    used_frames = {frame for acquisition in layout.acquisitions for frame in acquisition}
    reference = layout.acquisitions[0][0]
    used_series = {frame.series_uid for frame in used_frames}
    other_series = {frame.series_uid for frame in frames} - used_series
    unlocated = _find_related_images(skipped.unlocated, layout, series)
    damaged_paths = [
        path
        for path, series_uid in skipped.damaged.items()
        if not (series_uid in other_series or (series is not None and series_uid and series_uid not in used_series))
    ]
    # A damaged multi-frame file held as many frames as an intact one.
    frames_per_file = max(Counter(frame.path for frame in used_frames).values())
    vacancy_count = layout.frame_count * (len(layout.acquisitions) + len(layout.missing_slices)) - len(used_frames)
    unexplained_count = len(unlocated) + frames_per_file * len(damaged_paths) - vacancy_count
    if unexplained_count >= MIN_FRAME_RATIO * layout.frame_count and not layout.is_volume:
        if unlocated:
            raise InputError(
                f"{len(unlocated)} DICOM images ({describe_files(unlocated)}) have no valid position, orientation or "
                "pixel spacing, and could be slices of the stack. Without them, the volumes could be too small. "
                "Export them again with these attributes, or remove them if they belong to another scan."
            )
        raise InputError(
            f"{len(damaged_paths)} DICOM files, such as '{damaged_paths[0]}', are truncated or damaged, and could be "
            "slices of the stack. Without them, the volumes could be too small. "
            "Copy them again, or remove them if they belong to another scan."
        )

    texts = []
    if unlocated:
        texts.append(f"DICOM images without a valid position were left out: {describe_files(unlocated)}.")
    if skipped.damaged:
        names = list_file_names(skipped.damaged, patient_id=reference.study_key[0])
        count_text = f"{len(skipped.damaged)} ({names})" if names else str(len(skipped.damaged))
        texts.append(f"DICOM files that are truncated or damaged were left out: {count_text}.")
    return [QualityWarning(WarningCode.FILES_SKIPPED, text) for text in texts]


def _find_related_images(images: list[DicomImage], layout: StackLayout, series: str | None) -> list[DicomImage]:
    """Return the images like the stack's that are in one of its series, or in one with a slice's frame count.

    Series are compared by number, since some anonymizers give each file its own series UID.
    """
    reference = layout.acquisitions[0][0]
    used_numbers = {frame.series_number for acquisition in layout.acquisitions for frame in acquisition}
    images = [image for image in images if image.study_key == reference.study_key and image.kind == reference.kind]
    image_counts = Counter(image.series_number for image in images)

    def is_related(image: DicomImage) -> bool:
        # Screenshots and plots have no cardiac phase, and rarely the stack's matrix.
        has_phase = layout.frame_count > 1 and image.timing.phase is not None
        is_similar = has_phase or sorted(image.shape) == sorted(reference.shape)
        if image.series_number in used_numbers:
            return is_similar or image.contrast_key == reference.contrast_key
        has_slice = image_counts[image.series_number] >= MIN_FRAME_RATIO * layout.frame_count
        return is_similar and has_slice and (series is None or is_in_ranges(image.series_number, series))

    return list(filter(is_related, images))
