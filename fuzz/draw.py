"""Structured values from a fuzzer's bytes, for code that random bytes would never get far into."""

import json

_SCALARS = [None, True, False, 0, 1, -1, 2.5, 1.0, 1e308, 2**63, 10**30, "", " ", "\0", "é", "a", "b", "a/b"]


class Draw:
    """Reads `data` from the front. Past its end, each choice is the first one."""

    def __init__(self, data):
        self._data = iter(data)

    def below(self, count):
        return next(self._data, 0) % count

    def pick(self, options):
        return options[self.below(len(options))]

    def some(self, make, most=3):
        return [make() for _ in range(self.below(most + 1))]

    def text(self, most=12):
        return bytes(self.some(lambda: self.below(256), most)).decode(errors="replace")

    def json(self, keys, values=(), depth=6):
        """Any JSON value, whose keys and strings are mostly the given ones."""
        match self.below(6 if depth else 3):
            case 0:
                return self.pick(_SCALARS)
            case 1:
                return self.pick(values or keys)
            case 2:
                return self.text()
            case 3:
                return self.some(lambda: self.json(keys, values, depth - 1))
        return self.object(keys, values, depth)

    def object(self, keys, values=(), depth=6):
        return dict(self.some(lambda: (self.pick(keys), self.json(keys, values, depth - 1)), 5))


def splits(data):
    """`data` whole, in pieces of three sizes, and bytewise."""
    for size in len(data) or 1, 97, 7, 2, 1:
        yield [data[at : at + size] for at in range(0, len(data), size)]


def strict_json(data):
    """What the standard library reads. Raises ValueError where two parsers might rightly differ."""

    def refuse(_):
        raise ValueError

    def unique(pairs):
        return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse(pairs)

    try:
        value = json.loads(data.decode(), parse_constant=refuse, object_pairs_hook=unique)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError from None
    return value
