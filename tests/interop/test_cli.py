"""The command against the reference server."""

import pytest

from tests.cli.running import run
from tests.peers import npm_program


@pytest.mark.parametrize(
    ("words", "typed", "expected"),
    [
        ("list", b"", "get-sum\ta= b=\t"),
        ("info", b"", "Name\tmcp-servers/everything"),
        ("info get-annotated-message", b"", "messageType\terror|success|debug\trequired"),
        ("call get-sum a=1 b=2.5", b"", "The sum of 1 and 2.5 is 3.5."),
        ("call echo message=007", b"", "Echo: 007"),
        ("call get-tiny-image", b"", "[image/png, "),
        ("call trigger-elicitation-request", b"y\nAda\n" + b"\n" * 20, "Ada"),
        ("read demo://resource/dynamic/text/1", b"", "Resource 1"),
        ("prompt args-prompt city=Oslo", b"", "user: What's weather in Oslo?"),
        ("bench echo message=hi -s 0.2 -c 4", b"", "Calls per second\t"),
    ],
)
async def test_server_everything(words, typed, expected):
    status, out, err = await run(*words.split(), "--", *npm_program("mcp-server-everything"), stdin=typed)
    assert status == 0, err
    assert expected in out.decode()
