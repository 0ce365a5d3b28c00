import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.volume import Volume
from heartfit.options import ignore_progress
from heartfit.training.whole_heart.atlas import anatomy, template
from heartfit.training.whole_heart.shipped_models import TrainingPipeline


def test_training_pipeline_rebuilds_a_step_only_if_data_or_constants_change(tmp_path, monkeypatch):
    build_count = 0

    def build_template(data_directory, progress):
        nonlocal build_count
        build_count += 1
        return Volume(np.full((2, 2, 2), build_count, np.uint8), Grid((2, 2, 2), np.zeros(3), np.eye(3)))

    def get_template_version():
        return TrainingPipeline(tmp_path, tmp_path / "cache", ignore_progress).template.values.max()

    monkeypatch.setattr(template, "build_anatomical_template", build_template)
    labels_path = tmp_path / "hvsmr" / "pat10_label.nii.gz"
    labels_path.parent.mkdir()
    labels_path.write_bytes(b"first")
    assert get_template_version() == 1
    assert get_template_version() == 1
    labels_path.write_bytes(b"other")
    assert get_template_version() == 2
    monkeypatch.setattr(anatomy, "CLOSING_RADIUS_MM", 4.0)
    assert get_template_version() == 3
