from dataclasses import fields

import pytest

from heartfit.io.records import SCHEMAS


@pytest.mark.parametrize("value_type", SCHEMAS, ids=lambda value_type: value_type.__name__)
def test_schema_stores_every_field(value_type):
    """A missing key would silently reset its field on the way to Slicer's worker, or into a file."""
    assert set(SCHEMAS[value_type].attribute_by_key.values()) == {field.name for field in fields(value_type)}
