"""Making outside text fit for an error message, a log or a terminal."""

import re
import shlex
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\r(?=\n)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|header|cookie|^-H$", re.IGNORECASE)
_URL = re.compile(r"([a-z][a-z0-9+.-]{0,31}://)([^/?#]*@)?([^?#]*)(.*)", re.IGNORECASE | re.DOTALL)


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
    return _URL.sub(lambda match: match[1] + match[3] + ("?..." if match[4] else ""), url)


def safe_command(argv: Sequence[str]) -> str:
    """A command line without the arguments that look like credentials."""
    shown = []
    for previous, argument in zip(["", *argv], argv, strict=False):
        name, equals, _ = argument.partition("=")
        if previous.startswith("-") and "=" not in previous and _SECRET_NAME.search(previous):
            shown.append("...")
        elif equals and (previous in ("-e", "--env") or _SECRET_NAME.search(name)) and "://" not in name:
            shown.append(f"{name}=...")
        else:
            shown.append(safe_url(argument))
    return excerpt(shlex.join(shown), 400)
