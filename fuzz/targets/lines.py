"""However the bytes are split, each line is one frame: itself, or a refusal if it is too long."""

from fuzz.draw import splits
from trio_mcp._wire.jsonrpc import decode_message
from trio_mcp._wire.lines import LineFramer, find_message

SEEDS = [
    b'\x10{"jsonrpc":"2.0","id":1,"result":{}}\r\n\nready{"jsonrpc":"2.0","method":"a"}\n',
    b'\x08{"result":"%b","jsonrpc":"2.0","id":2}\n{"id":3,"result":"%b"}\n' % (b"a" * 600, b"b" * 50),
]
WORDS = [b"\n", b"\r\n", b'{"id":1,', b',"id":"a"}', b'"jsonrpc":"2.0"', b'"result":', b'"method":"a"']


def check(data):
    limit, data = 1 + 4 * sum(data[:1]), data[1:] + b"\n"
    whole, *others = [frames(pieces, limit) for pieces in splits(data)]
    assert all(other == whole for other in others)
    lines = [line for line in data.split(b"\n") if line not in (b"", b"\r")]
    assert len(whole) == len(lines)
    for line, frame in zip(lines, whole, strict=True):
        assert frame == line if len(line) <= limit else "max_message_size" in frame.reason
        if start := find_message(line):
            assert getattr(decode_message(line[start:]), "kind", "reply") == "reply"


def frames(pieces, limit):
    framer = LineFramer(limit)
    return [frame for piece in pieces for frame in framer.feed(piece)]
