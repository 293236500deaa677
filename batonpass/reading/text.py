"""Bytes as text, in any encoding and with any line ending."""

import codecs
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from batonpass.errors import InputError
from batonpass.machine.files import MAX_FILE_BYTES

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff\ud800-\udfff]")
_SAMPLE = 200_000


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError("it is not a file" if path.exists() else "there is no such file")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"it takes {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None


def decode(content: bytes, declared: str | None = None) -> str:
    text = _decoded(content, declared).rstrip("\0\x1a")
    if len(_CONTROLS.findall(text[:_SAMPLE])) > max(2, len(text[:_SAMPLE]) // 50):
        raise InputError("it is not text")
    return tidy(text)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", _CONTROLS.sub("", re.sub(r"\r+\n|[\r\x0b\x0c\x85\u2028\u2029]", "\n", text)))


def _decoded(content: bytes, declared: str | None) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return content.decode(encoding, errors="replace")
    sample = content[:_SAMPLE].rstrip(b"\0")
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) // 20 and min(even, odd) < max(even, odd) // 4:
        return content.decode("utf-16-le" if odd > even else "utf-16-be", errors="replace")
    escaped = declared if declared and "2022" in declared else "iso2022_jp" if b"\x1b$B" in sample else None
    for encoding in filter(None, (escaped, "utf-8", declared)):
        with suppress(UnicodeError, LookupError):
            return content.decode("cp1252" if encoding.lower() in ("iso-8859-1", "latin1") else encoding)
    mostly = content.decode(errors="replace")
    if 4 * mostly.count("\ufffd") < len(re.findall(r"[^\x00-\x7f]", mostly)):
        return mostly  # UTF-8 with a few damaged bytes.
    return content.decode(_guess(sample), errors="replace")


def _guess(sample: bytes) -> str:
    """Detectors are unsure of text with a few accents, and that is nearly always from Western Windows."""
    from charset_normalizer import from_bytes

    with suppress(UnicodeError):
        western = sample.decode("cp1252")
        in_runs = sum(map(len, re.findall(r"[^\x00-\x7f]{3,}", western)))
        odd = re.search(r"[a-z][³¹¿¾¼\u0192\u2021\u02c6\u2030\u2039\u203a\u017d\u0161ÐÝÞ][a-z]|\w[ðþý]\w", western)
        if 4 * in_runs <= len(re.findall(r"[^\x00-\x7f]", western)) and not odd:
            return "cp1252"
    # Any bytes pass for half-width katakana or for rows of accents, in which nobody writes.
    nonsense = re.compile("[\uff61-\uff9f]|[\xc0-\xff]{4}")
    found = [*from_bytes(sample), *from_bytes(sample, cp_isolation=["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256"])]
    likely = [one for one in found if 20 * len(nonsense.findall(str(one))) < len(str(one))]
    return max(likely, key=lambda one: one.coherence - one.chaos).encoding if likely else "cp1252"
