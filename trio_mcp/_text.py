"""Making outside text fit for an error message, a log or a terminal."""

import re
import shlex
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\r(?=\n)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET = "key|token|secret|passw|pwd|auth|credential|header|cookie"
SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
SECRET_OPTION = re.compile(rf"-H|-[^=]*(?:{_SECRET})[^=]*", re.IGNORECASE)
_SECRET_VALUE = re.compile(rf"""((?:^--env=\w*|(?:{_SECRET})[\w-]{{0,40}})["']?\s*[=:]).*""", re.I | re.S)
# A password that was not percent-encoded may hold a slash.
_URL = re.compile(r"(://)([^/?#]*@|[^/?#:]*:(?!\d+/)[^?#]*@)?([^?#]*)(.*)", re.DOTALL)


def printable(text: str) -> str:
    """`text` without control codes. Tabs and newlines stay."""
    return _CONTROL.sub("\ufffd", _COLOUR.sub("", text))


def excerpt(data: bytes | str, size: int = 200) -> str:
    """The start of `data`, on one line."""
    start = data[:size]
    text = start if isinstance(start, str) else start.decode(errors="replace")
    return printable(" ".join(text.split())) + ("..." if len(data) > size else "")


def safe_url(url: str) -> str:
    """`url` without its user, password and query, where keys are often put."""
    return _URL.sub(lambda match: match[1] + match[3] + ("?..." if match[4][1:] else match[4]), url)


def without_paths(text: str) -> str:
    """`text` without the paths of its URLs, for a third party: some servers take a key there."""
    return re.sub(r"(https?://[^/\s]*+)/\S*", r"\1/...", text)


def safe_command(argv: Sequence[str]) -> str:
    """A command line without the arguments that look like credentials."""
    shown = []
    for previous, argument in zip(["", *argv], argv, strict=False):
        if SECRET_OPTION.fullmatch(previous):
            shown.append("...")
        elif previous in ("-e", "--env") and (variable := re.match(r"\w+=", argument)):
            shown.append(f"{variable[0]}...")
        else:
            shown.append(_SECRET_VALUE.sub(r"\1...", safe_url(argument)))
    return excerpt(shlex.join(shown), 400)
