import re

import numpy as np
from PIL import Image

from heartfit.cli.main import main
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES


def test_demo_reports_dice_and_draws_each_structure(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "synthetic" in output
    dice_scores = [float(text) for text in re.findall(r"^Dice .*: ([\d.]+)$", output, re.MULTILINE)]
    assert len(dice_scores) == len(SHORT_AXIS_MEASURED_STRUCTURES)
    assert min(dice_scores) > 0.85

    with Image.open(tmp_path / "demo-2" / "result.png") as image:
        pixels = np.array(image.convert("RGB"), int)
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        has_color = np.abs(pixels - structure.color).max(axis=2) < 20
        assert np.count_nonzero(has_color) > 500, structure.key
