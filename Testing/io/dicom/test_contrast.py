import pytest

from heartfit.errors import InputError
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    AXIAL,
    assert_is_phantom,
    create_cine,
    create_dataset,
    create_enhanced_image,
    save_datasets,
)

UNSUITABLE_ATTRIBUTES = [
    {"InversionTime": 280},
    {"ScanningSequence": ["GR", "IR"]},
    {"ImageType": ["DERIVED", "PRIMARY", "T1 MAP"]},
    {"ImageType": ["ORIGINAL", "PRIMARY", "M", "T2_STAR MAP"]},
    {"ImageType": ["ORIGINAL", "PRIMARY", "PHASE MAP", "P", "FFE"]},
    {"ImageType": ["ORIGINAL", "PRIMARY", "M_FFE", "R", "FFE"]},
    {"ComplexImageComponent": "IMAGINARY"},
]


@pytest.mark.parametrize("attributes", UNSUITABLE_ATTRIBUTES)
def test_cine_is_read_from_series_that_also_holds_unsuitable_images(tmp_path, attributes):
    save_datasets(tmp_path, create_cine(intensity_offset=500, **attributes) + create_cine(first_instance=100))
    assert_is_phantom(read_scan(tmp_path))
    assert_is_phantom(read_scan(tmp_path, "1"))


@pytest.mark.parametrize(("frame_count", "series"), [(1, None), (2, "1")])
@pytest.mark.parametrize("attributes", UNSUITABLE_ATTRIBUTES)
def test_unsuitable_stack_is_refused_in_preference_to_scout(save_and_read, attributes, frame_count, series):
    scout = create_cine(range(0, 80, 10), frame_count=1, series_number=9, axes=AXIAL)
    with pytest.raises(InputError, match=r"series 1 holds .* cannot be measured"):
        save_and_read(create_cine(frame_count=frame_count, **attributes) + scout, series)


def test_ge_phase_images_are_recognized_by_private_attribute(save_and_read):
    phase_images = create_cine(intensity_offset=500)
    for dataset in phase_images:
        dataset.add_new(0x0043102F, "SS", 1)
    assert_is_phantom(save_and_read(phase_images + create_cine(first_instance=100)))


def test_enhanced_inversion_recovery_is_refused(save_and_read):
    dataset = create_enhanced_image(create_cine())
    dataset.SharedFunctionalGroupsSequence[0].MRModifierSequence = [create_dataset(InversionRecovery="YES")]
    with pytest.raises(InputError, match="inversion recovery"):
        save_and_read([dataset])


@pytest.mark.parametrize("description", ["SA_PSIR", "T2map_TrueFISP", "2D MDE"])
def test_description_identifies_only_a_stack_that_is_no_cine(tmp_path, description):
    save_datasets(tmp_path / "single", create_cine(frame_count=1, SeriesDescription=description))
    with pytest.raises(InputError, match="late enhancement or mapping"):
        read_scan(tmp_path / "single")
    save_datasets(tmp_path / "cine", create_cine(SeriesDescription=description))
    assert_is_phantom(read_scan(tmp_path / "cine"))


def test_zero_inversion_time_and_inversion_recovery_angiography_are_read(tmp_path):
    save_datasets(tmp_path / "cine", create_cine(InversionTime=0))
    assert_is_phantom(read_scan(tmp_path / "cine"))
    save_datasets(tmp_path / "volume", create_cine(range(41), frame_count=1, InversionTime=260))
    assert_is_phantom(read_scan(tmp_path / "volume"), frame_count=1, slice_count=41, step_mm=1)
