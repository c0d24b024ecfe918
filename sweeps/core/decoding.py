"""Decode the bytes of a user's text file."""

import codecs
from contextlib import suppress

import webencodings

from lrtrain.core.errors import InputError

DEFAULT_ENCODING = "utf-8"


def decode_text(content: bytes, origin: str, fix: str, encoding: str = DEFAULT_ENCODING) -> str:
    """Decode `content` as `encoding`, unless it starts with a UTF-8 or UTF-16 byte order mark.

    Raise InputError, naming `origin` and the line and ending in `fix`, if that fails.
    """
    codec = webencodings.Encoding(encoding, _get_text_codec(encoding))
    try:
        text: str = webencodings.decode(content, codec, errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        name = error.encoding if error.encoding.startswith("utf") else encoding
        raise InputError(f"{origin}, line {line}: this is not {name.upper()}; {fix}") from None
    return text


def _get_text_codec(encoding: str) -> codecs.CodecInfo:
    with suppress(LookupError, ValueError):
        "a".encode(encoding)  # Raises for a codec such as zlib, which `lookup` also finds.
        return codecs.lookup(encoding)
    fix = "give a name such as utf-8, windows-1252 or shift-jis"
    raise InputError(f"unknown encoding {encoding!r}; {fix}", "encoding")
