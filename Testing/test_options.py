import pickle
from pathlib import Path

import numpy as np
import pytest

from heartfit.errors import AmbiguousSeriesError, InvalidOptionError, SeriesSummary
from heartfit.io.serialization import deserialize, serialize
from heartfit.options import CaseSelection, LocalizerType, MyocardiumOptions, WholeHeartMethod, WholeHeartOptions


def test_parse_converts_strings_and_arrays():
    options = WholeHeartOptions.parse(method="mesh", localizer="msl", appearance="mine", box=np.arange(6), model="")
    assert options.method is WholeHeartMethod.MESH
    assert options.localizer is LocalizerType.MSL
    assert (options.appearance, options.model) == (Path("mine"), None)
    assert options.box == ((0, 1, 2), (3, 4, 5))


@pytest.mark.parametrize(
    ("options_type", "values", "parameter"),
    [
        (MyocardiumOptions, {"method": "mesh"}, "method"),
        (MyocardiumOptions, {"landmarks": np.zeros((3, 6))}, "landmarks"),
        (WholeHeartOptions, {"point": (1, 2, np.nan)}, "point"),
        (WholeHeartOptions, {"point": "abc"}, "point"),
        (WholeHeartOptions, {"point": (1, 2, 3), "box": range(6)}, "box"),
        (WholeHeartOptions, {"shape_prior": "pca"}, "shape_prior"),
        (WholeHeartOptions, {"method": "mesh", "similarity": "nmi"}, "similarity"),
        (WholeHeartOptions, {"method": "network", "fusion": "vote"}, "fusion"),
        (WholeHeartOptions, {"cases": CaseSelection(only="a")}, "cases"),
    ],
)
def test_parse_names_invalid_parameter(options_type, values, parameter):
    with pytest.raises(InvalidOptionError) as raised:
        options_type.parse(**values)
    assert raised.value.parameter == parameter


def test_select_frames_rejects_index_out_of_range():
    assert MyocardiumOptions().select_frames(3) == range(3)
    assert MyocardiumOptions(frame=2).select_frames(3) == range(2, 3)
    with pytest.raises(InvalidOptionError):
        MyocardiumOptions(frame=3).select_frames(3)


def test_options_survive_serialization():
    options = WholeHeartOptions.parse(
        method="maps", model="pool", point=(1, 2, 3), localizer="mine", cases=CaseSelection({1: 2}, where=("a=b",))
    )
    restored = deserialize(serialize(options))
    assert restored == options
    assert restored.method is WholeHeartMethod.MAPS


def test_error_data_survives_pickling():
    error = AmbiguousSeriesError("Two stacks match.", [SeriesSummary("5", "12 slices")])
    restored = pickle.loads(pickle.dumps(error))
    assert (restored.candidates, str(restored)) == (error.candidates, str(error))
