"""Every exception that the library raises on a peer's account."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from ._text import excerpt, printable, without_paths


class McpError(Exception):
    """The base of our errors. `server` is the name of the session that raised it, if any."""

    server: str | None = None

    def __str__(self) -> str:
        return f"{self.server}: {self._describe()}" if self.server else self._describe()

    def _describe(self) -> str:
        return super().__str__()

    def __copy__(self) -> Self:
        """Each task that shares a failure raises a copy, or their tracebacks would pile up on it."""
        twin = type(self).__new__(type(self), *self.args)
        twin.__dict__.update(self.__dict__)
        twin.__cause__ = self.__cause__
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with `args`, which the subclasses' signatures do not fit.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class RemoteError(McpError):
    """The peer answered with a JSON-RPC error. A handler raises it to answer with one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.data = data

    def _describe(self) -> str:
        return f"{excerpt(self.message, 1000)} (error {self.code})"


class ProtocolError(McpError):
    """The peer's message was malformed. `result` is the tool result at fault, if it was one."""

    def __init__(self, message: str, *, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class RequestTimeout(McpError):
    """The peer was silent for `timeout` seconds."""

    def __init__(self, what: str, timeout: float) -> None:
        super().__init__(f"no answer to {what} in {timeout:g} s")
        self.timeout = timeout


class TransportError(McpError):
    """No answer could be had. The request may or may not have run."""


class HttpStatusError(TransportError):
    """An HTTP status that carries no answer. `body` is the start of the response's body."""

    def __init__(self, message: str, *, url: str, status: int, headers: Mapping[str, str], body: str) -> None:
        super().__init__(message)
        self.url = url
        self.status = status
        self.headers = headers
        self.body = body


class ConnectionLost(TransportError):
    """The connection ended.

    For a child process, `command` is its argv, `returncode` its exit status (minus the number of
    the signal that killed it, or None if it still ran) and `stderr` the last of what it wrote there.
    """

    def __init__(
        self, message: str, *, command: Sequence[str] = (), returncode: int | None = None, stderr: str = ""
    ) -> None:
        super().__init__(message)
        self.command = tuple(command)
        self.returncode = returncode
        self.stderr = stderr

    @property
    def details(self) -> dict[str, Any]:
        """The keyword arguments for another error with the same cause."""
        return {"command": self.command, "returncode": self.returncode, "stderr": self.stderr}

    def _describe(self) -> str:
        tail = printable(self.stderr).strip()
        return f"{self.args[0]}; its stderr ended with:\n{tail}" if tail else str(self.args[0])


class Undelivered(ConnectionLost):
    """The connection is gone, and the request certainly did not run: a new connection may carry it."""


class ToolError(McpError):
    """A tool's failure, meant for the model to read. On the client, `result` is the error result."""

    def __init__(self, message: str, *, result: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.result = result


class Declined(ToolError):
    """The user declined or dismissed an elicitation."""

    def __init__(self, action: Literal["decline", "cancel"] = "decline") -> None:
        super().__init__(f"The user {'declined' if action == 'decline' else 'cancelled'} the request.")
        self.action = action


class ConfigError(McpError):
    """A configuration file, or one `entry` of it, cannot be used."""

    def __init__(self, file: str, entry: str | None, cause: str) -> None:
        super().__init__(f"{file}: {cause}" if entry is None else f"{file}: server {entry!r}: {cause}")
        self.file = file
        self.entry = entry
        self.cause = cause


def callback_failure(what: str, cause: Exception) -> McpError:
    """What `on_error` gets for an exception from the user's own code."""
    error = McpError(f"{what} raised {cause!r}")
    error.__cause__ = cause
    return error


def for_third_party(error: McpError) -> str:
    """Its text without a child's stderr and the paths of URLs, which may hold secrets."""
    return without_paths(error.args[0] if isinstance(error, ConnectionLost) else str(error))
