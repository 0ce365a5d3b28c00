import pytest

from heartfit.io.decimals import parse_decimal


@pytest.mark.parametrize("text", ["72.5", "72,5", " 72,50 ", "7,25e1"])
def test_parse_decimal_accepts_point_or_comma(text):
    assert parse_decimal(text) == 72.5


@pytest.mark.parametrize("text", ["", "72 kg", "1,234.5"])
def test_parse_decimal_rejects_other_text(text):
    with pytest.raises(ValueError):
        parse_decimal(text)
