"""However the bytes are split, the events are those of the WHATWG algorithm, written out plainly here."""

import re

from fuzz.draw import splits
from trio_mcp._wire.sse import SseParser

SEEDS = [
    b"\x20\xef\xbb\xbfid: 1\r\nretry: 50\revent: a\ndata: x\ndata\ndata:  y\n\n: note\n\nid\ndata:\n\n",
    b'\x08data: {"id":1,"result":"%b"}\n\ndata: {"result":"%b",\ndata: "id":2}\n\n' % (b"a" * 50, b"b" * 50),
]
WORDS = [b"data:", b"data: ", b"event:", b"id:", b"retry:", b"\r\n", b"\n\n", b"\xef\xbb\xbf", b'{"id":1,']


def check(data):
    limit, data = 1 + 4 * sum(data[:1]), data[1:] + b"\n\n\n"
    whole, *others = [parse(pieces, limit) for pieces in splits(data)]
    assert all(other == whole for other in others)
    (events, *state), (expected, *expected_state) = whole, judge(data)
    assert state == expected_state
    assert len(events) == len(expected)
    for event, (type, content) in zip(events, expected, strict=True):
        if len(content) <= limit:
            assert (event.type, event.data) == (type, content)
        else:
            assert "max_message_size" in event.data.reason


def parse(pieces, limit):
    parser = SseParser(limit)
    return [event for piece in pieces for event in parser.feed(piece)], parser.last_event_id, parser.retry


def judge(stream):
    events, data, type, id, retry = [], [], "", "", None
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        name, value = re.fullmatch(rb"([^:]*)(?:: ?)?(.*)", line).groups()
        if not line:
            if data:
                events.append((type or "message", b"\n".join(data)))
            data, type = [], ""
        elif name == b"data":
            data.append(value)
        elif name == b"event":
            type = value.decode(errors="replace")
        elif name == b"id" and 0 not in value:
            id = value.decode(errors="replace")
        elif name == b"retry" and re.fullmatch(rb"[0-9]{1,18}", value):
            retry = int(value)
    return events, id, retry
