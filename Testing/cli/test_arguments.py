from argparse import ArgumentTypeError
from functools import partial

import pytest

from heartfit.cli.arguments import parse_label_mapping, parse_nonnegative_float, parse_pattern, parse_positive_int
from heartfit.structures import STRUCTURES

parse_mapping = partial(parse_label_mapping, STRUCTURES)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_nonnegative_float, "1,80", 1.8),
        (parse_nonnegative_float, ".5", 0.5),
        (parse_positive_int, "12", 12),
        (parse_pattern, "^pat[0-4]$", "^pat[0-4]$"),
        (parse_mapping, "LV=3, rv=1,lv_wall=2", {3: 1, 1: 2, 2: 5}),
        (parse_mapping, "lv_wall=5,lv_wall=4,background=6", {5: 5, 4: 5, 6: 0}),
    ],
)
def test_value_parsers_accept_valid_text(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_nonnegative_float, "-1"),
        (parse_nonnegative_float, "72kg"),
        (parse_nonnegative_float, "nan"),
        (parse_positive_int, "0"),
        (parse_pattern, "pat7["),
        (parse_mapping, "liver=1"),
        (parse_mapping, "lv:3"),
        (parse_mapping, "lv=1,rv=1"),
    ],
)
def test_value_parsers_quote_invalid_text(parse, text):
    with pytest.raises(ArgumentTypeError) as raised:
        parse(text)
    assert f"'{text}'" in str(raised.value)
