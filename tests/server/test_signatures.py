"""From signatures to schemas, and from arguments and return values back."""

import enum
import functools
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import pydantic
import pytest
from msgspec import Meta, Struct

from trio_mcp import Context, Server, open_mcp_session
from trio_mcp.types import CallToolResult, TextContent


class Colour(enum.Enum):
    RED = "red"


class Tree(Struct):
    size: int
    branches: list["Tree"] = []


@dataclass
class Point:
    x: int
    y: int = 0


class Label(TypedDict):
    text: str


class Cat(Struct, tag=True):
    lives: int
    colour: Colour = Colour.RED


class Dog(Struct, tag=True):
    lives: str


class Owner(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


class Pet(pydantic.BaseModel):
    pet_name: str = pydantic.Field(alias="petName")
    owner: Owner


@dataclass
class Bounded:
    count: Annotated[int, pydantic.Field(ge=1)]


@dataclass
class Outer:
    inner: list[Bounded]


@pydantic.dataclasses.dataclass
class Checked:
    count: int = pydantic.Field(ge=1)


async def call(function, arguments=None, server=None, **options):
    server = server or Server("test")
    server.tool(function, name="f", **options)
    async with open_mcp_session(server) as session:
        (tool,) = await session.list_tools()
        return tool, await session.call_tool("f", arguments)


async def received(annotation, sent, **default):
    got = []

    async def function(value):
        got.append(value)

    function.__annotations__ = {"value": annotation}
    function.__defaults__ = tuple(default.values())
    _, result = await call(function, {"value": sent})
    return result.text if result.is_error else got[0]


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (int, "3", 3),
        (int, 3.0, 3),
        (float, "2.5", 2.5),
        (bool, "false", False),
        (int | None, "null", None),
        (list[int], '[1, "2"]', [1, 2]),
        (dict[str, int], '{"a": 1.0}', {"a": 1}),
        (tuple[str, int], ["1", "1"], ("1", 1)),
        (Point, '{"x": "1", "y": null}', Point(1)),
        (Tree, {"size": 1, "branches": [{"size": "2"}]}, Tree(1, [Tree(2)])),
        (Cat | Dog, {"type": "Cat", "lives": "9"}, Cat(9)),
        (Cat | Dog, {"type": "Dog", "lives": "1"}, Dog("1")),
        (Label, {"text": "[1]"}, {"text": "[1]"}),
        (Literal[1, 2], "2", 2),
        (Colour, "red", Colour.RED),
        (date, "2026-07-28", date(2026, 7, 28)),
        (Path, "a/b", Path("a/b")),
        (Pet, '{"petName": "7", "owner": {"age": 3}}', Pet(petName="7", owner=Owner(age=3))),
        (Pet | Owner, {"age": 3}, Owner(age=3)),
        (Owner | str, "3", "3"),
        (pydantic.HttpUrl | None, "http://a.example", pydantic.HttpUrl("http://a.example/")),
        (pydantic.constr(to_lower=True), "AB", "ab"),
        (Annotated[int, pydantic.AfterValidator(abs)], -1, 1),
        (Annotated[Decimal, pydantic.Field(ge=0)], "0.10", Decimal("0.10")),
        (Annotated[list[Tree], pydantic.Field(min_length=1)], [{"size": 1}], [Tree(1)]),
        (Cat | Dog, {"type": "Cat", "lives": 9, "colour": None}, Cat(9)),
        (datetime, "2026-07-28T09:30:00", datetime(2026, 7, 28, 9, 30)),
        (bytes, "aGk=", b"hi"),
        (set[int], '[1, "2"]', {1, 2}),
        (object, "3", "3"),
        (str, '{"a": 1}', '{"a": 1}'),
        (str | None, "null", "null"),
        (int | str, "3", "3"),
        (list[str] | str, '["a"]', '["a"]'),
        (Any, "3", "3"),
    ],
)
async def test_arguments_are_converted_only_where_the_schema_rules_them_out(annotation, sent, expected):
    got = await received(annotation, sent)
    assert (got, type(got)) == (expected, type(expected))


async def test_null_for_an_optional_argument():
    assert await received(int, None, default=5) == 5
    assert await received(int | None, None, default=5) is None


async def test_repairing_one_argument_leaves_the_strings_alone():
    async def function(count: int, text: str, loose: int | str) -> list[Any]:
        return [count, text, loose]

    _, result = await call(function, {"count": "1", "text": "[2]", "loose": "3"})
    assert result.parse(list) == [1, "[2]", "3"]


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (int, 3.5),
        (int, True),
        (int, 1e23),
        (int, "9007199254740993.0"),
        (Annotated[Decimal, pydantic.Field(ge=0)], "-1"),
        (Annotated[int, pydantic.Field(3, strict=True, ge=1)], 0),
        (list[Bounded], [{"count": 0}]),
        (Outer, {"inner": [{"count": 0}]}),
        (Checked, {"count": 0}),
        (int, "three"),
        (int, None),
        (str, 3),
        (Colour, "blue"),
        (Annotated[int, Meta(ge=1)], 0),
        (Annotated[int, pydantic.Field(ge=1)], 0),
        (Annotated[int | None, pydantic.Field(ge=1, description="Count.")], 0),
        (Annotated[int | None, Meta(ge=1)], 0),
        (pydantic.PositiveInt | None, 0),
        (list[pydantic.PositiveInt], [0]),
        (Pet, {"petName": "a", "owner": {"age": -1}}),
    ],
)
async def test_a_wrong_value_is_an_error_result_that_names_the_argument(annotation, sent):
    assert "`$.value" in await received(annotation, sent)


@pytest.mark.parametrize(("arguments", "problem"), [({"cty": "x"}, "field `cty`"), ({}, "field `city`")])
async def test_a_misspelt_or_missing_argument(arguments, problem):
    _, result = await call(lambda city, days=1: "ran", arguments)
    assert result.is_error
    assert problem in result.text
    assert result.text.endswith("The parameters are: city, days.")


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (Point, {"x": 1, "yy": 2}),
        (Point | None, '{"x": 1, "yy": 2}'),
        (Tree, {"size": 1, "branches": [{"size": 1, "yy": 2}]}),
        (dict[str, Label], {"a": {"text": "", "yy": 2}}),
        (Cat | Dog, {"type": "Cat", "lives": 1, "yy": 2}),
        (Pet, {"petName": "a", "owner": {"age": 1, "yy": 2}}),
    ],
)
async def test_a_misspelt_member_of_an_argument(annotation, sent):
    assert "unknown field `yy` in " in await received(annotation, sent)


async def test_a_model_may_allow_other_members():
    class Open(pydantic.BaseModel, extra="allow"):
        x: int

    assert (await received(Open, {"x": 1, "yy": 2})).yy == 2


async def test_huge_arguments_are_not_repaired():
    assert await received(list[int], [*[1] * 1000, "1"]) == [1] * 1001
    assert "Expected `int`" in await received(list[int], [*[1] * 100_000, "1"])


async def test_defaults():
    def function(seen: list[int] = [], size: Annotated[int, pydantic.Field(default=4)] = pydantic.Field()):  # noqa: B006
        seen.append(size)
        return seen

    for _ in range(2):
        assert (await call(function))[1].parse(list) == [4]


@pytest.mark.parametrize(
    "note", [Meta(ge=1, description="Count."), pydantic.Field(ge=1, description="Count.")]
)
async def test_an_optional_value_with_a_constraint(note):
    async def function(count: Annotated[int | None, note] = None):
        pass

    tool, result = await call(function, {"count": None})
    assert not result.is_error
    assert tool.input_schema["properties"]["count"] == {
        "description": "Count.",
        "anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}],
    }


async def test_input_schema():
    async def function(
        ctx: Context,
        colour: Colour,
        size: Annotated[int, Meta(ge=1), "How big."] = 2,
        tags: list[str] = ["a"],  # noqa: B006
        note: str = pydantic.Field("n", description="Any note.", max_length=5),
    ) -> str:
        return f"{size} {tags} {note}"

    tool, result = await call(function, {"colour": "red"})
    assert result.text == "2 ['a'] n"
    assert tool.output_schema is None
    assert tool.input_schema == {
        "type": "object",
        "properties": {
            "colour": {"title": "Colour", "type": "string", "enum": ["red"]},
            "size": {"type": "integer", "minimum": 1, "description": "How big.", "default": 2},
            "tags": {"type": "array", "items": {"type": "string"}, "default": ["a"]},
            "note": {"type": "string", "maxLength": 5, "description": "Any note.", "default": "n"},
        },
        "required": ["colour"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where.\n\nReturns:\n    The sky.",
        ":param city: Where.\n:returns: The sky.",
        "Parameters\n----------\ncity : str\n    Where.\n\nReturns\n-------\nstr\n    The sky.",
    ],
)
async def test_docstrings(section):
    def function(city: str):
        pass

    function.__doc__ = f"Look up.\n\nAt length.\n\n{section}"
    tool, _ = await call(function)
    assert tool.input_schema["properties"]["city"]["description"] == "Where."
    assert tool.description.startswith("Look up.\n\nAt length.")
    assert "The sky." in tool.description
    assert "Where." not in tool.description


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city (str): Where.",
        "Keyword Args:\n    - city: Where.",
        ":param city: Where.\n:type city: str",
        "@param city: Where.",
        "Parameters\n----------\ncity, town : str\n    Where.",
    ],
)
@pytest.mark.parametrize(
    "rest", ["NEVER do this.\nOr that.", "Example:\n    >>> f()\n\nMore.", "Notes\n-----\nA."]
)
async def test_the_rest_of_a_docstring_is_kept_as_written(section, rest):
    def function(city: str, town: str): ...

    function.__doc__ = f"Look up.\n\n{section}\n\n{rest}"
    tool, _ = await call(function)
    assert tool.input_schema["properties"]["city"]["description"] == "Where."
    assert tool.description == f"Look up.\n\n{rest}"
    tool, _ = await call(function, input_schema={"type": "object"})
    assert tool.description == function.__doc__


@pytest.mark.parametrize(
    ("annotation", "value", "structured", "text"),
    [
        (Point, Point(1), {"x": 1, "y": 0}, '{"x":1,"y":0}'),
        (Tree, Tree(1), {"size": 1, "branches": []}, '{"size":1,"branches":[]}'),
        (list[Point], [], {"result": []}, "[]"),
        (Point | None, Point(1), {"result": {"x": 1, "y": 0}}, '{"x":1,"y":0}'),
        (str | None, "é", {"result": "é"}, "é"),
        (str | None, None, {"result": None}, "null"),
        (dict[str, int], {"a": 1}, {"a": 1}, '{"a":1}'),
        (Owner, Owner(age=1), {"age": 1}, '{"age":1}'),
        (
            list[Pet],
            [Pet(petName="a", owner=Owner(age=1))],
            {"result": [{"petName": "a", "owner": {"age": 1}}]},
            None,
        ),
    ],
)
async def test_structured_results(annotation, value, structured, text):
    def function():
        return value

    function.__annotations__ = {"return": annotation}
    tool, result = await call(function)  # the session checks the result against the schema
    assert tool.output_schema["type"] == "object"
    assert result.structured_content == structured
    assert text in (None, result.text)


@pytest.mark.parametrize(
    ("value", "structured", "text"),
    [
        (None, None, ""),
        (type("Markup", (str,), {})("a"), None, "a"),
        ({"a": 1}, {"a": 1}, '{"a":1}'),
        ([1], {"result": [1]}, "[1]"),
        ([TextContent("a"), "b", {"c": 1}], None, 'a\nb\n{"c":1}'),
        (CallToolResult([TextContent("a")], {"b": 1}, meta={"c": 2}), {"b": 1}, "a"),
    ],
)
async def test_results_without_an_annotation(value, structured, text):
    tool, result = await call(lambda: value)
    assert (tool.output_schema, result.structured_content, result.text) == (None, structured, text)
    assert result.meta.get("c") == (2 if isinstance(value, CallToolResult) else None)


async def test_a_missing_await_is_named_in_the_log(caplog):
    async def function():
        return call(function)

    assert (await call(function))[1].is_error
    assert "call() was called without `await`" in caplog.text


@pytest.mark.parametrize("annotation", [float, Point, Owner, list[Path]])
@pytest.mark.parametrize("value", ["x", None, float("nan"), object(), CallToolResult([], {"z": 1})])
async def test_a_result_that_breaks_its_annotation_is_not_sent(annotation, value, caplog):
    def function() -> annotation:
        return value

    assert (await call(function))[1].is_error
    assert "tools/call f failed" in caplog.text


async def test_a_raw_schema(caplog):
    schema = {"type": "object", "properties": {"a-b": {"type": "integer", "minimum": 1}}, "required": ["a-b"]}

    async def function(ctx: Context, **arguments):
        return arguments

    tool, result = await call(function, {"a-b": "2"}, input_schema=schema, output_schema=schema)
    assert (tool.input_schema, tool.output_schema, result.structured_content) == (schema, schema, {"a-b": 2})
    assert "at /a-b" in (await call(function, {"a-b": 0}, input_schema=schema))[1].text
    assert (await call(lambda: {"c": 1}, output_schema=schema))[1].is_error
    assert "does not fit output_schema" in caplog.text


async def test_hooks():
    async def function(z: complex) -> complex:
        return z * 2

    server = Server("test", enc_hook=lambda z: [z.real, z.imag], dec_hook=lambda _, pair: complex(*pair))
    assert (await call(function, {"z": [1, 2]}, server))[1].parse(list) == [2, 4]


async def test_other_callables():
    class Scaler:
        async def __call__(self, x: "int", by: int = 2) -> int:
            return x * by

    @functools.wraps(Scaler().__call__)
    def wrapped(**arguments):
        return Scaler()(**arguments)

    for function in Scaler(), wrapped, functools.partial(Scaler(), by=2):
        assert (await call(function, {"x": 4}))[1].parse(int) == 8
    assert (await call(functools.partial(Scaler(), by=2), {"x": 4, "by": 3}))[1].is_error


async def test_what_a_partial_binds_stays_private():
    def fetch(base: str, path: str, key: str = "") -> str:
        """Fetch."""
        return f"{base} {path} {key}"

    def logged(function):
        return functools.wraps(function)(lambda **arguments: function(**arguments))

    bound = functools.partial(fetch, "b", key="secret")
    named = functools.update_wrapper(functools.partial(fetch, "b", key="secret"), fetch)
    inner = functools.partial(fetch, key="secret")
    inner.note = "keeps Python from merging the two"
    for function in bound, logged(bound), named, functools.partial(inner, "b"):
        tool, result = await call(function, {"path": "p"})
        assert (list(tool.input_schema["properties"]), tool.description) == (["path"], "Fetch.")
        assert result.text == "b p secret"
    loose = functools.partial(lambda key, **rest: key, key="secret")
    assert (await call(loose, {"key": "mine"}, input_schema={"type": "object"}))[1].is_error


async def test_postponed_annotations_see_local_types():
    class Point(Struct):  # not the module's
        z: int

    class Shop:
        def move(self, to: "list[Point]") -> "Point":
            return to[0]

    assert (await call(Shop().move, {"to": [{"z": 1}]}))[1].structured_content == {"z": 1}


def unknown_type(fine: int, bad: complex): ...
def unresolved(bad: "Nowhere"): ...  # noqa: F821
def ambiguous(bad: Point | Tree): ...
def positional(bad, /): ...
def any_arguments(*bad): ...
def any_keywords(**bad): ...
def mixed(bad: Annotated[int, pydantic.AfterValidator(abs), Meta(le=3)]): ...
def second_context(ctx: Context, bad: Context): ...
def opaque_to_pydantic(bad: Owner | Server): ...


@pytest.mark.parametrize(
    "function",
    [
        unknown_type,
        unresolved,
        ambiguous,
        positional,
        any_arguments,
        any_keywords,
        mixed,
        second_context,
        opaque_to_pydantic,
    ],
)
def test_a_signature_that_cannot_be_served_names_the_parameter(function):
    with pytest.raises(TypeError, match=f"parameter 'bad' of {function.__name__}"):
        Server("test").tool(function)


def test_other_mistakes_at_registration():
    def opaque() -> complex: ...

    def generator():
        yield

    server = Server("test")
    server.tool(lambda: None, name="taken")
    for register, message in [
        (lambda: server.tool(opaque), "return type of opaque"),
        (lambda: server.tool(generator), "is a generator"),
        (lambda: server.tool(lambda: None), "pass name="),
        (lambda: server.tool(lambda self: None, name="f"), "method of an instance"),
        (lambda: server.tool(lambda ctx: None, name="f"), "annotate it, as Context"),
        (lambda: server.tool(lambda: None, name="f", visible=call), "sync function"),
        (lambda: server.tool("name"), "options are keywords"),
        (lambda: server.tool(opaque, titel="x"), "unknown option 'titel'"),
        (lambda: server.tool(lambda: None, name="taken"), "already a tool"),
        (lambda: server.tool(any_keywords, input_schema={"type": "array"}), '"type": "object"'),
        (lambda: server.tool(any_keywords, input_schema={"type": "object", "required": 1}), "bad schema"),
        (lambda: server.resource(opaque), "needs its URI"),
        (lambda: server.resource("a://{x}")(lambda: ""), "no parameter 'x'"),
        (lambda: server.resource("a://x")(lambda y: ""), "parameter 'y'"),
        (lambda: server.prompt(lambda: "", complete={"z": []}), "cannot complete 'z'"),
        (lambda: server.method("ping")(lambda: None), "already a method"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            register()
