"""Which withheld volumes become measurements when the user edits a frame's labels."""

from collections.abc import Mapping

from heartfit.diagnostics import UnmeasuredReason
from heartfit.result.frame import Frame


def count_withheld_voxels(frame: Frame) -> dict[int, int]:
    """Return the voxel count of each structure whose volume is withheld, by label value."""
    return {label: int(frame.voxel_counts[label]) for label in frame.unmeasured}


def select_remaining_reasons(edited: Frame, previous_counts: Mapping[int, int]) -> dict[int, UnmeasuredReason]:
    """Return `edited.unmeasured` without the reasons that the edit has resolved.

    Args:
        edited: The new labels, with the reasons from before the edit.
        previous_counts: `count_withheld_voxels` before the edit. A structure that it lacks counts as unchanged.
    """

    def is_resolved(label: int, reason: UnmeasuredReason) -> bool:
        count = edited.voxel_counts[label]
        previous_count = previous_counts.get(label, count)
        if reason in (UnmeasuredReason.POOR_ATLAS_MATCH, UnmeasuredReason.UNCERTAIN_LABELS):
            return count != previous_count
        if reason is UnmeasuredReason.EXTENT_FROM_PRIOR:
            # A vessel also shrinks when its neighbor is painted over it, which leaves its far end unchanged.
            return count > previous_count
        return reason.is_lifted_by_edit or (reason is UnmeasuredReason.UNLABELED and count > 0)

    return {label: reason for label, reason in edited.unmeasured.items() if not is_resolved(label, reason)}
