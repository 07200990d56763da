"""Any `WWW-Authenticate` header is read, and no text that we write into one can add a parameter."""

import re

from trio_mcp.auth._challenges import parse_challenges, write_challenge

SEEDS = [b'Basic realm="a\\"b", Bearer error=invalid_token, resource_metadata="http://a/b"\0a", scope="b']
WORDS = [b"Bearer ", b'="', b'", ', b'\\"', b"\\\\", b"\0", b"\r\n", b"scope="]


def check(data):
    header = data.decode("latin-1")
    for scheme, parameters in parse_challenges(header).items():
        assert scheme == scheme.lower() and all(name == name.lower() for name in parameters)

    values = {f"p{number}": value for number, value in enumerate(header.split("\0"))}
    written = write_challenge("Bearer", values)
    assert written.isascii() and written.isprintable()
    expected = {name: re.sub("[^ -~]", "?", value) for name, value in values.items() if value}
    assert parse_challenges(written) == {"bearer": expected}
    assert parse_challenges(f'Basic p0="a", {written}, Other p0=b')["bearer"] == expected
