"""From Python types to JSON Schemas, with the types that msgspec lacks: paths and pydantic's."""

import sys
from collections.abc import Iterable
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from .._protocol.base import JsonObject
from .._wire.codec import PLAIN, Codec, DecodeHook, EncodeHook
from .fitting import kind_of

_DEFS = "#/$defs/"
_CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "tz")
_DESCRIPTIONS = ("title", "description", "examples", "extra_json_schema", "extra")


def _is_model(kind: Any) -> bool:
    # Whoever has a pydantic model has imported pydantic.
    main = sys.modules.get("pydantic.main")
    return main is not None and isinstance(kind, type) and issubclass(kind, main.BaseModel)


def _is_path(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def is_pydantic_field(value: object) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


class Types(Codec):
    """A codec for the author's types. The author's hooks take those that we do not know."""

    def __init__(self, enc_hook: EncodeHook | None = None, dec_hook: DecodeHook | None = None) -> None:
        super().__init__(self._to_json, self._from_json)
        self._own_enc_hook = enc_hook
        self._own_dec_hook = dec_hook

    def _to_json(self, value: Any) -> Any:
        if _is_model(type(value)):
            return value.model_dump(mode="json", by_alias=True)
        if isinstance(value, PurePath):
            return str(value)
        if self._own_enc_hook is None:
            raise TypeError(f"{type(value).__name__} has no JSON form, and the server has no enc_hook")
        return self._own_enc_hook(value)

    def _from_json(self, kind: Any, value: Any) -> Any:
        if _is_model(kind):
            return kind.model_validate_json(PLAIN.encode(value))
        if _is_path(kind):
            return kind(msgspec.convert(value, str))
        if self._own_dec_hook is None:
            raise NotImplementedError
        return self._own_dec_hook(kind, value)

    def schema(self, annotation: Any, *, output: bool = False) -> tuple[JsonObject, bool]:
        """The schema, and whether msgspec knows every type in it. Raises TypeError if there is none."""
        foreign: list[Any] = []
        definitions: JsonObject = {}

        def describe(kind: Any) -> JsonObject:
            foreign.append(kind)
            if _is_model(kind):
                schema: JsonObject = kind.model_json_schema(
                    mode="serialization" if output else "validation",
                    ref_template=f"{_DEFS}{len(foreign)}.{{model}}",
                )
                for name, definition in schema.pop("$defs", {}).items():
                    definitions[f"{len(foreign)}.{name}"] = definition
                return schema
            if _is_path(kind):
                return {"type": "string"}
            if (self._own_enc_hook if output else self._own_dec_hook) is None:
                hook = "enc_hook" if output else "dec_hook"
                raise TypeError(f"{kind!r} has no JSON form, and the server has no {hook}")
            return {"title": getattr(kind, "__name__", "Value")}  # any value, but msgspec refuses {}

        (root,), named = msgspec.json.schema_components([annotation], schema_hook=describe)
        definitions |= named
        if "$ref" in root:
            root = definitions[root.pop("$ref").removeprefix(_DEFS)] | root
        used: JsonObject = {}
        root = _tidy(root, definitions, used)
        return (root | {"$defs": used} if used else root), not foreign


def _tidy(node: JsonObject, definitions: JsonObject, used: JsonObject) -> JsonObject:
    """A copy with enums in place and typed, as forms, headers and many models need. Fills `used`."""
    node = dict(node)
    if (name := node.get("$ref", "").removeprefix(_DEFS)) in definitions:
        if "enum" in definitions[name]:
            del node["$ref"]
            node = definitions[name] | node
        elif name not in used:
            used[name] = None
            used[name] = _tidy(definitions[name], definitions, used)
    if len(kinds := {kind_of(value) for value in node.get("enum", ())}) == 1:
        node.setdefault("type", kinds.pop())
    for key, value in node.items():
        if key in ("properties", "patternProperties"):
            node[key] = {member: _tidy(schema, definitions, used) for member, schema in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            node[key] = [_tidy(schema, definitions, used) for schema in value]
        elif key in ("items", "additionalProperties", "propertyNames") and isinstance(value, dict):
            node[key] = _tidy(value, definitions, used)
    if "x-mcp-header" in node and "anyOf" in node:
        node.setdefault("type", [option.get("type") for option in node["anyOf"]])
    return node


def without_metadata(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type alone."""
    bare = without_metadata(annotation)
    return get_args(bare) if get_origin(bare) in (Union, UnionType) else (annotation,)


def union_of(kinds: Iterable[Any]) -> Any:
    return Union[tuple(kinds)]  # noqa: UP007 (its members are not known until now)


def translate_metadata(annotation: Any) -> Any:
    """`annotation` with the plain strings and pydantic `Field`s in its `Annotated`s as msgspec has them."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        base = translate_metadata(parts[0])
        metas = [meta for note in parts[1:] for meta in _as_meta(note)]
        rules = {name: value for meta in metas for name, value in _members(meta, _CONSTRAINTS).items()}
        words = {name: value for meta in metas for name, value in _members(meta, _DESCRIPTIONS).items()}
        if rules:
            # A constraint on an optional value is meant for the value.
            bound = msgspec.Meta(**rules)
            base = union_of(
                kind if kind is NoneType else Annotated[kind, bound] for kind in alternatives(base)
            )
        return Annotated[base, msgspec.Meta(**words)] if words else base
    translated = tuple(map(translate_metadata, parts))
    if translated == parts:
        return annotation
    return union_of(translated) if origin in (Union, UnionType) else origin[translated]


def _members(note: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(note, name, None)) is not None}


def _as_meta(note: Any) -> list[Any]:
    """What a note says, as objects with the attributes of `msgspec.Meta`."""
    if isinstance(note, str):
        return [msgspec.Meta(description=note)]
    if is_pydantic_field(note):
        if note.alias or note.validation_alias:
            raise TypeError("a parameter cannot have an alias")
        extra = msgspec.Meta(extra_json_schema=note.json_schema_extra)
        return [note, extra, *(meta for rule in note.metadata for meta in _as_meta(rule))]
    if type(note).__module__.partition(".")[0] in ("annotated_types", "pydantic"):
        if not _members(note, _CONSTRAINTS):
            raise TypeError(f"{note!r} works only inside a pydantic model")
        return [note]
    return [note] if isinstance(note, msgspec.Meta) else []
