"""Bytes as text, in any encoding and with any line ending."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

from batonpass.errors import InputError
from batonpass.machine.files import MAX_FILE_BYTES
from batonpass.protocol.values import clip

Warn: TypeAlias = Callable[[str], object]
"""A callback that is told of whatever a reader guessed or left out."""

DAMAGED = "it is damaged, or is not the kind of file that its name says"
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff\ud800-\udfff]")
# The encodings that may be guessed: all that are still in use, except Central European, Baltic,
# Greek, Thai and Vietnamese. A short Western file has too few accents to tell it from those, so
# they need `--encoding`.
_DETECTED = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1251", "cp1252", "cp1254", "cp1255", "cp1256", "koi8-r"),
    *("big5", "cp932", "cp949", "euc_jp", "gb18030", "iso2022_jp"),
)


def ignore(_note: str) -> None: ...


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError("it is not a file" if path.exists() else "there is no such file")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"it takes {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None


def decode(
    content: bytes, encoding: str | None = None, warn: Warn = ignore, *, errors: str = "strict"
) -> str:
    import chardet

    if encoding is None:
        found = chardet.detect(content, include_encodings=_DETECTED, max_bytes=MAX_FILE_BYTES)
        # Chardet names no encoding for text with control codes, such as a terminal's.
        encoding = found["encoding"] or "utf-8"
        if not encoding.lower().startswith(("utf", "ascii")):
            warn(
                f"its encoding was guessed to be {encoding}. If letters look wrong, give --encoding"
            )
    try:
        return tidy(content.decode(encoding, errors))
    except LookupError:
        raise InputError(f"there is no encoding {encoding!r}") from None
    except UnicodeError:
        raise InputError(
            f"it is not text, or is not {encoding} throughout. Give another --encoding"
        ) from None


def tidy(text: str) -> str:
    """Text in NFC, with one kind of line ending and no control codes."""
    text = re.sub(r"\r+\n|[\r\x0b\x0c\x85\u2028\u2029]", "\n", text)
    return unicodedata.normalize("NFC", _CONTROLS.sub("", text))


def escape_markdown(text: str) -> str:
    """Plain text, escaped so that no line of it is taken for a heading or a fence of Markdown."""
    return re.sub(r"^(#|```|~~~)", r"\\\1", text, flags=re.MULTILINE)


def checkbox(is_ticked: bool) -> str:
    return "\u2612" if is_ticked else "\u2610"


def listed(items: Iterable[object]) -> str:
    return clip(", ".join(map(str, items)), 300)
