import click
import pytest

from trio_mcp._cli import arguments

SCHEMA = {
    "properties": {
        "text": {"type": "string"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "count": {"type": ["integer", "null"]},
        "ratio": {"type": "number"},
        "flag": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}},
        "point": {"type": "object"},
        "level": {"enum": [1, 2]},
        "width": {"anyOf": [{"enum": ["auto"]}, {"type": "integer"}]},
        "height": {"anyOf": [{"type": "string", "const": "auto"}, {"type": "integer"}]},
        "slash": {"$ref": "#/$defs/a~1b"},
        "cycle": {"$ref": "#/properties/cycle"},
        "anything": True,
    },
    "$defs": {"size": {"type": "integer"}, "a/b": {"type": "string"}},
}


def build(*words):
    return arguments.build(*arguments.split(words), SCHEMA)


@pytest.mark.parametrize("text", ["007", "true", "null", '"q"', "[1]", "", "a=b", " x ", "@file", "1e3"])
@pytest.mark.parametrize("key", ["text", "maybe"])
def test_a_string_is_never_touched(key, text):
    assert build(f"{key}={text}") == {key: text}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("count=007 ratio=.5 flag=False level=2", {"count": 7, "ratio": 0.5, "flag": False, "level": 2}),
        ("count=null maybe:=null", {"count": None, "maybe": None}),
        ("tags=1 tags=b sizes=3", {"tags": ["1", "b"], "sizes": [3]}),
        ('tags=["a"] tags=b point={"x":1}', {"tags": ["a", "b"], "point": {"x": 1}}),
        ('{"count":1,"text":"a=b"} count=2', {"count": 2, "text": "a=b"}),
        ("width=auto height=3 slash=1", {"width": "auto", "height": 3, "slash": "1"}),
        ("cycle=1 anything=word", {"cycle": 1, "anything": "word"}),
    ],
)
def test_values_are_typed_by_the_schema(words, expected):
    assert build(*words.split()) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("count=1.5", "count takes integer or null, not '1.5'"),
        ("width=wide", "width takes auto or integer, not 'wide'"),
        ("ratio=nan", "ratio takes number"),
        ("sizes=[1,", "sizes takes array of integer as JSON"),
        ("cuont=1", "did you mean 'count'"),
        ("text=a text=b", "text is given twice"),
        ("hello", "Argument 1 must be key=value"),
        ("text=a {oops}", "Argument 2 is not the JSON"),
    ],
)
def test_bad_arguments_are_named(words, message):
    with pytest.raises(click.ClickException, match=message):
        build(*words.split())
