"""Python values to JSON and back. Each of msgspec's sharp edges is handled here, once."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, overload

import msgspec
from msgspec import Raw

T = TypeVar("T")
EncodeHook = Callable[[Any], Any]
DecodeHook = Callable[[type, Any], Any]

_HALF_PAIR = re.compile(
    rb"\\u[dD](?i:[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f][0-9a-f]{2})",
)
_LONG = 16_384  # past this, encoding again is quicker than searching the text
_MSGPACK_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def mend_surrogates(data: bytes) -> bytes:
    """JSON with U+FFFD for each escaped half of a surrogate pair, as JavaScript's `slice` leaves them."""
    if b"\\ud" not in data and b"\\uD" not in data:
        return data
    # Respelt, an escaped backslash cannot be mistaken for the start of an escape.
    return _HALF_PAIR.sub(rb"\\ufffd", data.replace(rb"\\", rb"\u005c"))


class Codec:
    """A JSON encoder and decoder, with msgspec's hooks for the types that it does not know."""

    def __init__(self, enc_hook: EncodeHook | None = None, dec_hook: DecodeHook | None = None) -> None:
        self.enc_hook = enc_hook
        self.dec_hook = dec_hook
        self._encode = msgspec.json.Encoder(enc_hook=enc_hook).encode
        self._pack = msgspec.msgpack.Encoder(enc_hook=enc_hook).encode
        self._decoders: dict[Any, Callable[[bytes | Raw], Any]] = {}

    def encode(self, value: object) -> bytes:
        """Raises TypeError for a type that has no JSON form, and ValueError for such a value."""
        try:
            try:
                data = self._encode(value)
            except UnicodeEncodeError:
                return mend_surrogates(self._encode_slowly(value))
            # msgspec writes NaN and the infinities as null.
            if (
                (len(data) > _LONG or b"null" in data)
                and self._may_hold_non_finite(value)
                and b"null" in data
            ):
                self._encode_slowly(value)
        except RecursionError:
            raise ValueError("the value is nested too deep, or contains itself") from None
        return data

    @overload
    def decode(self, data: bytes | Raw, type: type[T]) -> T: ...
    @overload
    def decode(self, data: bytes | Raw, type: Any = Any) -> Any: ...
    def decode(self, data: bytes | Raw, type: Any = Any) -> Any:
        """Raises `msgspec.DecodeError` whatever is wrong: its subclass `ValidationError` for a bad shape."""
        try:
            decode = self._decoders[type]
        except KeyError:
            if len(self._decoders) >= 1024:
                self._decoders.clear()
            decode = self._decoders[type] = msgspec.json.Decoder(type, dec_hook=self.dec_hook).decode
        try:
            return decode(data)
        except RecursionError:
            raise msgspec.DecodeError("JSON is nested too deep") from None
        except UnicodeDecodeError:
            raise msgspec.DecodeError("JSON is not valid UTF-8") from None

    def _may_hold_non_finite(self, value: object) -> bool:
        # MessagePack keeps a float's bits, so this search runs at C speed.
        with suppress(OverflowError):
            packed = self._pack(value)
            return b"\xcb" in packed and _MSGPACK_NON_FINITE.search(packed) is not None
        return True

    def _encode_slowly(self, value: object) -> bytes:
        builtins = msgspec.to_builtins(value, builtin_types=(Raw,), str_keys=True, enc_hook=self.enc_hook)
        return json.dumps(builtins, default=self.decode, allow_nan=False, separators=(",", ":")).encode()


PLAIN = Codec()
