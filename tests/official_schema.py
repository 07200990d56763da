"""The specification's JSON Schemas and examples, where they lie beside the checkout."""

import json
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest

FOLDER = Path(__file__).parents[2] / "shared" / "schema"

needs_schema = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/schema is absent")


@cache
def validator(version, name):
    schema = json.loads((FOLDER / version / "schema.json").read_text(encoding="utf-8"))
    definitions = "$defs" if "$defs" in schema else "definitions"
    return jsonschema_rs.validator_for({**schema, "$ref": f"#/{definitions}/{name}"}, offline=True)
