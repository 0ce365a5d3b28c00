from dataclasses import replace

import numpy as np

from heartfit.api.results import load, save
from heartfit.diagnostics import UnmeasuredReason
from heartfit.io.seg_nrrd import write_segmentation
from heartfit.io.serialization import deserialize, serialize
from heartfit.structures import LV_WALL


def test_segment_in_label_file_is_kept_and_withholds_mass_after_further_edits(phantom_result, tmp_path):
    save(phantom_result, tmp_path / "first")
    labels = phantom_result.frames[0].labels
    slices, rows, _ = np.indices(labels.shape)
    mask = (labels == LV_WALL.label) & (slices == 4)
    mask &= rows < rows[mask].mean()
    scar = replace(LV_WALL, key="scar", name="Scar", label=40)
    values = np.where(mask, scar.label, labels).astype(np.uint8)
    structures = [*phantom_result.structures, scar]
    write_segmentation(tmp_path / "first" / "labels.seg.nrrd", values, phantom_result.grid, structures)

    save(deserialize(serialize(load(tmp_path / "first"))), tmp_path / "second")
    result = load(tmp_path / "second")
    (segment,) = result.user_segments
    assert segment.name == "Scar"
    np.testing.assert_array_equal(segment.build_full_mask(labels.shape), mask)
    edited = result.with_labels(0, np.where(slices == 2, 0, result.frames[0].labels))
    assert edited.frames[0].unmeasured[LV_WALL.label] is UnmeasuredReason.OTHER_SEGMENT
    assert LV_WALL.label not in result.with_labels(0, labels).frames[0].unmeasured
