"""The `WWW-Authenticate` header (RFC 9110, section 11), read and written. No I/O."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

# Possessive, so that time is linear. Unquoted values are taken loosely: servers leave URLs bare.
_ITEM = re.compile(r'([^\s,="]++)(?:[ \t]*+=[ \t]*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?', re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_SPECIAL = re.compile(r'["\\]')
_UNWRITABLE = re.compile(r"[^ -~]")


def words(items: str | Iterable[str]) -> tuple[str, ...]:
    """Scopes or the like, from a list or from one string with spaces: in order, and without repeats."""
    return tuple(dict.fromkeys((items if isinstance(items, str) else " ".join(items)).split()))


def parse_challenges(header: str) -> dict[str, dict[str, str]]:
    """The parameters of each scheme, with names in lower case. The first of a name stands. Never raises."""
    challenges: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for item in _ITEM.finditer(header):
        name, quoted, bare = item.groups()
        if quoted is not None:
            parameters.setdefault(name.lower(), _ESCAPED.sub(r"\1", quoted))
        elif bare is not None:
            parameters.setdefault(name.lower(), bare)
        else:
            parameters = {}
            challenges.setdefault(name.lower(), parameters)
    return challenges


def write_challenge(scheme: str, parameters: Mapping[str, str | None]) -> str:
    """One challenge, without the parameters that are empty."""
    quoted = (
        '{}="{}"'.format(name, _SPECIAL.sub(r"\\\g<0>", _UNWRITABLE.sub("?", value)))
        for name, value in parameters.items()
        if value
    )
    return f"{scheme} {', '.join(quoted)}".rstrip()


class Challenge(Struct, frozen=True):
    """Why the server refused a request."""

    parameters: dict[str, str] = {}
    only_dpop: bool = False
    peer: str | None = None

    @classmethod
    def of(cls, headers: Any, peer: str | None = None) -> "Challenge":
        schemes = parse_challenges(headers.get("www-authenticate", ""))
        parameters = schemes.get("dpop", {}) | schemes.get("bearer", {})
        return cls(parameters, "dpop" in schemes and "bearer" not in schemes, peer)

    @property
    def error(self) -> str | None:
        return self.parameters.get("error")

    @property
    def scopes(self) -> tuple[str, ...]:
        return words(self.parameters.get("scope", ""))

    @property
    def is_step_up(self) -> bool:
        return self.error == "insufficient_scope"
