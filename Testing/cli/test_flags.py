import pytest

from heartfit.cli.flags import replace_keywords_with_flags
from heartfit.cli.main import build_parser

WHOLE_HEART = "whole-heart IMAGE --out DIR"


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        (WHOLE_HEART, "`shape_prior='pca'` requires `method='mesh'`.", "--shape-prior pca requires --method mesh."),
        (WHOLE_HEART, "`mapping`, `localizer`, `output_directory`", "--labels, --localiser, --out"),
        (WHOLE_HEART, "`frame=3`, `series=None`, `wall_thickness=True`", "--frame 3, --series, --wall-thickness"),
        (WHOLE_HEART, r"`model='C:\new models'`", r"--model 'C:\new models'"),
        (WHOLE_HEART, "`mapping={3: 1, 1: 2, 2: 5}`", "--labels lv=3,rv=1,lv_wall=2"),
        (WHOLE_HEART, "`image`", "IMAGE"),
        ("measure LABELS --out DIR", "`image`", "--image"),
        ("export shell RESULT --out FILE", "`shell_mm=0.1`, `partitions=False`", "--thickness 0.1, --no-partitions"),
        ("train myocardium CASES --out DIR", "`whole_hearts`, `process_count`", "--whole-hearts, --jobs"),
        # In a batch, `series` is a column of the study list.
        ("batch STUDIES --out DIR", "`series`, `heartfit train`", "`series`, `heartfit train`"),
    ],
)
def test_replace_keywords_with_flags_uses_running_command(command, message, expected):
    parser = build_parser().parse_args(command.split()).parser
    assert replace_keywords_with_flags(message, parser) == expected
