import json

import pytest

from heartfit.api.results import accept, load, save, with_details, with_labels
from heartfit.errors import InvalidOptionError
from heartfit.io.images import read_scan
from heartfit.io.serialization import deserialize, serialize
from heartfit.options import Sex
from Testing import phantoms
from Testing.io import dicom_files


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"PatientAge": "053Y", "PatientSex": "F"}, (53, Sex.FEMALE)),
        ({"PatientAge": "006M", "PatientSex": "M"}, (0.5, Sex.MALE)),
        ({"PatientAge": "097Y", "PatientSex": "O"}, (90, None)),
        ({"PatientAge": "000Y", "PatientSex": ""}, (None, None)),
        ({"PatientBirthDate": "19800615", "StudyDate": "20200614", "PatientSex": ""}, (39, None)),
        ({"PatientBirthDate": "19000101", "StudyDate": "20090614", "PatientSex": ""}, (None, None)),
    ],
)
def test_read_scan_gets_age_and_sex_from_the_header(tmp_path, attributes, expected):
    dicom_files.save_datasets(tmp_path, dicom_files.create_cine(**attributes))
    scan = read_scan(tmp_path)
    assert (scan.age_years, scan.sex) == expected


def test_details_automatic_values_and_answers_survive_both_storage_formats(tmp_path):
    save(phantoms.build_cine_result(age_years=60.0, sex=Sex.FEMALE), tmp_path / "automatic")
    result = load(tmp_path / "automatic")
    labels = result.frame(1).labels.copy()
    labels[1] = 0
    result = with_details(with_labels(result, 1, labels), age_years=93, conclusion=" Normal.\r\nNo scar. ")
    save(result.with_answered_question("basal_slice:lv:es"), tmp_path / "corrected")
    loaded = load(tmp_path / "corrected")
    for restored in (loaded, deserialize(serialize(loaded))):
        assert (restored.metadata.age_years, restored.metadata.conclusion) == (90, "Normal.\nNo scar.")
        assert restored.metadata.sex is Sex.FEMALE
        assert restored.answered_questions == ("basal_slice:lv:es",)
        assert restored.automatic_values["lv_edv"] == pytest.approx(phantoms.compute_tube_volume_ml(25), rel=0.01)
    document = json.loads((tmp_path / "corrected" / "measurements.json").read_text())
    assert document["corrected"]
    assert document["automatic_values"] == loaded.automatic_values
    assert document["measurements"][0]["value"] == pytest.approx(8 / 9 * loaded.automatic_values["lv_edv"], rel=0.01)


def test_new_conclusion_clears_the_acceptance():
    assert with_details(accept(phantoms.build_result(), "AB"), conclusion="Dilated.").acceptance is None


@pytest.mark.parametrize("changes", [{"age_years": -1}, {"age_years": 1975}, {"sex": "x"}])
def test_with_details_rejects_invalid_age_and_sex(changes):
    with pytest.raises(InvalidOptionError) as error:
        with_details(phantoms.build_result(), **changes)
    assert error.value.parameter in changes


def test_with_details_clears_label_with_none():
    assert not with_details(with_details(phantoms.build_result(), label="A-17"), label=None).metadata.label
