from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import heartfit
from heartfit.errors import InputError, InvalidOptionError
from heartfit.image.label_checks import find_incomplete_structures
from heartfit.io.images import to_sitk
from heartfit.structures import LV, LV_WALL, RV
from Testing import phantoms
from Testing.helpers import get_values

LV_MAPPING = {LV.label: LV.label, LV_WALL.label: LV_WALL.label}
EXTRA_VALUE = 20


def add_scar(labels):
    """Return the labels with a transmural sector of the lateral wall replaced by `EXTRA_VALUE`."""
    return np.where((labels == LV_WALL.label) & (np.indices(labels.shape)[2] < 35), np.uint8(EXTRA_VALUE), labels)


def test_from_labels_rejects_unmapped_value_inside_wall():
    labels = phantoms.build_frame().labels
    expected_mass = get_values(heartfit.from_labels(to_sitk(labels, phantoms.GRID), mapping=LV_MAPPING))["lv_mass"]
    image = to_sitk(add_scar(labels), phantoms.GRID)
    with pytest.raises(InvalidOptionError, match=f"value {EXTRA_VALUE}"):
        heartfit.from_labels(image, mapping=LV_MAPPING)
    result = heartfit.from_labels(image, mapping=LV_MAPPING | {EXTRA_VALUE: LV_WALL.label})
    assert get_values(result)["lv_mass"] == expected_mass


def test_from_labels_skips_partly_labeled_frame():
    diastole, systole = phantoms.build_frame(radius=25).labels, phantoms.build_frame(radius=17).labels
    one_slice = np.where(np.indices(diastole.shape)[0] == 3, diastole, 0).astype(np.uint8)
    images = [to_sitk(labels, phantoms.GRID) for labels in (diastole, one_slice, systole)]
    result = heartfit.from_labels(*images, mapping=LV_MAPPING)
    assert get_values(result)["lv_ejection_fraction"] == pytest.approx(100 * (1 - (17 / 25) ** 2), abs=0.5)
    assert not get_values(result, frame=1)
    one_slice[2] = diastole[2]
    result = heartfit.with_labels(result, 1, one_slice * (one_slice != RV.label))
    assert not get_values(result, frame=1)
    completed = heartfit.with_labels(result, 1, diastole * (diastole != RV.label))
    assert get_values(completed, frame=1)["lv_volume"] == get_values(result)["lv_edv"]


@pytest.mark.parametrize(
    ("erased_structures", "erased_slices", "expected"),
    [
        ((LV, LV_WALL), slice(3, None), [LV, LV_WALL]),
        ((LV, LV_WALL), slice(4, 5), [LV, LV_WALL]),
        ((LV_WALL,), slice(4, None), [LV_WALL]),
        ((RV,), slice(4, 5), [RV]),
        ((LV,), slice(3, None), []),
    ],
    ids=["short_lv", "lv_gap", "short_wall", "rv_gap", "obliterated_cavity"],
)
def test_find_incomplete_structures_checks_each_structure(erased_structures, erased_slices, expected):
    complete = phantoms.build_frame().labels
    partial = complete.copy()
    partial[erased_slices][np.isin(partial[erased_slices], [structure.label for structure in erased_structures])] = 0
    assert find_incomplete_structures([complete, partial], phantoms.GRID, (LV, RV, LV_WALL)) == [[], expected]


def test_find_incomplete_structures_ignores_stray_voxels():
    labels = phantoms.build_frame().labels
    labels[-3:] = 0
    labels[-1, :2, :2] = RV.label
    assert find_incomplete_structures([labels], phantoms.GRID, (LV, RV, LV_WALL)) == [[]]


@pytest.mark.parametrize("scale", [1e-3, 0.1, 1e3], ids=["m", "cm", "um"])
def test_from_labels_rejects_spacing_in_other_unit(scale):
    image = to_sitk(phantoms.build_frame().labels, replace(phantoms.GRID, steps=scale * phantoms.GRID.steps))
    with pytest.raises(InputError, match="spacing"):
        heartfit.from_labels(image)


def test_from_labels_rejects_distant_origins():
    grids = (phantoms.GRID, replace(phantoms.GRID, origin=phantoms.GRID.origin + 5000))
    with pytest.raises(InputError, match="origins"):
        heartfit.from_labels(*(to_sitk(phantoms.build_frame().labels, grid) for grid in grids))


def test_load_withholds_lv_whose_segment_was_renamed(tmp_path):
    heartfit.save(phantoms.build_cine_result(), tmp_path)
    image = sitk.ReadImage(tmp_path / "labels_002.seg.nrrd")
    image["Segment0_ID"] = image["Segment0_Name"] = "Pool"
    sitk.WriteImage(image, tmp_path / "labels_002.seg.nrrd")
    result = heartfit.load(tmp_path)
    assert not {"lv_esv", "lv_ejection_fraction"} & set(get_values(result))
    assert any("'Pool'" in text for text in result.warnings)


def test_load_withholds_mass_under_other_segment(tmp_path):
    heartfit.save(phantoms.build_result(), tmp_path)
    stored_image = sitk.ReadImage(tmp_path / "labels.seg.nrrd")
    image = to_sitk(add_scar(sitk.GetArrayFromImage(stored_image)), phantoms.GRID)
    for key in stored_image.GetMetaDataKeys():
        image.SetMetaData(key, stored_image.GetMetaData(key))
    image["Segment4_Name"], image["Segment4_LabelValue"] = "Scar", str(EXTRA_VALUE)
    sitk.WriteImage(image, tmp_path / "labels.seg.nrrd")
    values = get_values(heartfit.load(tmp_path))
    assert "rv_volume" in values
    assert "lv_mass" not in values
