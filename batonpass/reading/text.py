"""Bytes as text, in any encoding and with any line ending."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from batonpass.errors import InputError
from batonpass.machine.files import MAX_FILE_BYTES
from batonpass.protocol.values import clip

Warn: TypeAlias = Callable[[str], object]
"""Is told of whatever a reader guessed or left out."""

DAMAGED = "it is damaged, or is not the kind of file that its name says"
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff\ud800-\udfff]")
_NOISE = re.compile(rb"\x1b\[[0-9;]*m|\x1a")  # A terminal's colours and DOS's last byte pass for binary data.
# A short Western file is the common case, and has too few accents to win outright.
_RARE = ("cp1257", "cp1258")
_PRIORS: dict[str | None, float] = {"Windows-1252": 1.25}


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


def decode(content: bytes, encoding: str | None = None, warn: Warn = ignore) -> str:
    import chardet

    if encoding is None:
        options: Any = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "exclude_encodings": _RARE}
        guesses = chardet.detect_all(_NOISE.sub(b"", content), True, max_bytes=MAX_FILE_BYTES, **options)
        best = max(guesses, key=lambda guess: guess["confidence"] * _PRIORS.get(guess["encoding"], 1))
        if (encoding := best["encoding"]) is None:
            raise InputError("it is not text")
        if not encoding.lower().startswith(("utf", "ascii")):
            warn(f"its encoding was guessed to be {encoding}. If letters look wrong, give --encoding")
    try:
        return tidy(content.decode(encoding))
    except LookupError:
        raise InputError(f"there is no encoding {encoding!r}") from None
    except UnicodeError:
        raise InputError(f"it is not {encoding} throughout. Give another --encoding") from None


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", _CONTROLS.sub("", re.sub(r"\r+\n|[\r\x0b\x0c\x85\u2028\u2029]", "\n", text)))


def listed(items: Iterable[object]) -> str:
    return clip(", ".join(map(str, items)), 300)
