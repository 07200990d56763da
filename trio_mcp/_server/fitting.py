"""Repairing what models get wrong in arguments, only where the schema rules out the value as sent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from .._protocol.base import JsonObject
from .._wire.codec import PLAIN

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def kind_of(value: object) -> str | None:
    return _KINDS.get(type(value))


def options(schema: Any, root: JsonObject) -> Iterator[JsonObject]:
    """The schemas of which a value must match one, with references and unions followed."""
    if not isinstance(schema, dict):
        yield {}
    elif "type" in schema:
        yield schema
    elif (reference := schema.get("$ref", "")).startswith("#"):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        yield from options(target, root)
    elif union := schema.get("anyOf") or schema.get("oneOf"):
        for option in union:
            yield from options(option, root)
    else:
        yield schema


def _allows(option: JsonObject, value: object) -> bool:
    kind, allowed = kind_of(value), option.get("type")
    if allowed is None:
        return "enum" not in option or any(kind_of(member) == kind for member in option["enum"])
    allowed = [allowed] if isinstance(allowed, str) else allowed
    return kind in allowed or (kind == "integer" and "number" in allowed)


def _is_tagged_otherwise(option: JsonObject, value: JsonObject) -> bool:
    return any(
        isinstance(rule, dict) and name in value and value[name] not in rule.get("enum", [value[name]])
        for name, rule in option.get("properties", {}).items()
    )


def fit(value: Any, schema: Any, root: JsonObject) -> Any:
    """`value`, with JSON inside strings read, 3.0 made 3, and nulls for optional members left out."""
    choices = list(options(schema, root))
    if not any(_allows(option, value) for option in choices):
        repaired = value
        if isinstance(value, str):
            with suppress(msgspec.DecodeError):
                repaired = PLAIN.decode(value.encode())
        if isinstance(repaired, float) and repaired.is_integer():
            repaired = int(repaired)
        if not any(_allows(option, repaired) for option in choices):
            return value
        value = repaired
    if not isinstance(value, dict | list):
        return value

    choices = [option for option in choices if _allows(option, value)]
    if len(choices) > 1 and isinstance(value, dict):
        choices = [option for option in choices if not _is_tagged_otherwise(option, value)]
    if len(choices) != 1 or not (shape := choices[0]):
        return value
    if isinstance(value, list):
        first = shape.get("prefixItems", ())
        return [
            fit(item, first[index] if index < len(first) else shape.get("items"), root)
            for index, item in enumerate(value)
        ]
    members = {}
    others = None if "patternProperties" in shape else shape.get("additionalProperties")
    for name, member in value.items():
        rule = shape.get("properties", {}).get(name, others)
        if (
            member is not None
            or name in shape.get("required", ())
            or any(_allows(option, None) for option in options(rule, root))
        ):
            members[name] = fit(member, rule, root)
    return members
