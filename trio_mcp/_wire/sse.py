"""Server-sent events, by the WHATWG rules. Data stays bytes, for the JSON decoder."""

from msgspec import Struct

from .buffer import Frame, MessageBuffer, split_lines

_BOM = b"\xef\xbb\xbf"
_MAX_FIELD = 8192

KEEP_ALIVE = b": keep-alive\n\n"


class Event(Struct, frozen=True, gc=False):
    """`data` is empty for an event that only sets an id."""

    type: str
    data: Frame


def encode_event(
    data: bytes, *, type: str | None = None, id: str | None = None, retry: int | None = None
) -> bytes:
    """One event. No argument may hold a line break, and `encode_message` writes none."""
    fields = ""
    for name, value in ("event", type), ("id", id), ("retry", retry):
        if value is not None:
            fields += f"{name}: {value}\n"
    return b"%bdata: %b\n\n" % (fields.encode(), data)


class SseParser:
    """Parses one connection's stream. `last_event_id` and `retry` (in ms) are for the next connection."""

    def __init__(self, max_size: int, last_event_id: str = "") -> None:
        self.last_event_id = last_event_id
        self.retry: int | None = None
        self._id = last_event_id
        self._type = ""
        self._max_size = max_size
        self._data = MessageBuffer(max_size)
        self._has_data = False
        self._line = b""  # the unfinished line, unless that is data
        self._in_data = False
        self._after_cr = False
        self._start: bytes | None = b""  # held back until it is known to be a BOM or not
        self._events: list[Event] = []

    @property
    def overflowing(self) -> bool:
        """The unfinished event is already too large."""
        return self._data.size > self._max_size

    def feed(self, chunk: bytes) -> list[Event]:
        if self._start is not None:
            chunk = self._start + chunk
            if len(chunk) < len(_BOM) and _BOM.startswith(chunk):
                self._start = chunk
                return []
            self._start, chunk = None, chunk.removeprefix(_BOM)
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

        *lines, rest = split_lines(chunk)
        for line in lines:
            if self._in_data:
                self._add_data(line)
            else:
                self._read_line(self._line + line)
            self._line, self._in_data = b"", False
        self._read_unfinished(rest)
        events, self._events = self._events, []
        return events

    def _read_unfinished(self, piece: bytes) -> None:
        if self._in_data:
            self._add_data(piece)
            return
        line = self._line + piece
        # Data goes to its bounded buffer as it comes, once the optional space has been seen.
        self._in_data = line.startswith(b"data:") and line != b"data:"
        if self._in_data:
            self._read_line(line)
        else:
            self._line = line[: _MAX_FIELD + 1]

    def _read_line(self, line: bytes) -> None:
        if not line:
            self._dispatch()
            return
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._add_data(b"\n" + value if self._has_data else value)
            self._has_data = True
        elif len(line) > _MAX_FIELD:
            return
        elif name == b"event":
            self._type = value.decode(errors="replace")
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) < 19:
            self.retry = int(value)

    def _add_data(self, piece: bytes) -> None:
        if refused := self._data.add(piece):
            self._events.append(Event(self._type or "message", refused))

    def _dispatch(self) -> None:
        self.last_event_id = self._id
        if self._has_data and (data := self._data.finish()) is not None:
            self._events.append(Event(self._type or "message", data))
        self._type, self._has_data = "", False
