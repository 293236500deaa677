"""A document of any kind as Markdown, so that one chunker serves them all."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any, TypeAlias

from batonpass.errors import InputError
from batonpass.reading.apart import apart
from batonpass.reading.mime import parse_message
from batonpass.reading.sheets import read_as_text
from batonpass.reading.text import DAMAGED, Warn, decode, escape_markdown, ignore, listed, tidy
from batonpass.reading.workbooks import OLE

Reader: TypeAlias = Callable[[bytes, str | None, Warn], str]
MAX_CHARACTERS = 20_000_000


def _pdf(content: bytes, warn: Warn) -> str:
    from batonpass.reading.pdf import read_pdf

    return read_pdf(content, warn)


def _docx(content: bytes, warn: Warn) -> str:
    from batonpass.reading.word import read_word

    return read_word(content, warn)


def _pptx(content: bytes, warn: Warn) -> str:
    from batonpass.reading.slides import read_slides

    return read_slides(content, warn)


def _html(content: bytes, encoding: str | None, warn: Warn) -> str:
    return apart(_page, decode(content, encoding, warn).encode(), warn)


def _page(content: bytes, warn: Warn) -> str:
    from batonpass.reading.html import html_text, parse_html

    page = parse_html(content.decode())
    media = page.find_all(["img", "iframe", "video", "audio", "object"])
    unread = [tag for tag in media if tag.get("alt") is None]
    if unread:
        warn(
            f"pictures with no description, films and frames are not read, and it has {len(unread)}"
        )
    return html_text(page, warn)


def _rtf(content: bytes, encoding: str | None, warn: Warn) -> str:
    from striprtf.striprtf import rtf_to_text

    convert: Callable[..., str] = rtf_to_text
    return escape_markdown(convert(decode(content, encoding, warn), errors="replace"))


def _eml(content: bytes, warn: Warn) -> str:
    message = parse_message(content)
    body: Any = message.get_body(("plain", "html"))
    attached = list(filter(None, (part.get_filename() for part in message.walk())))
    if attached:
        warn(f"its attachments are left out: {listed(attached)}")
    text = body.get_content() if body else ""
    if body and body.get_content_subtype() == "html":
        text = _page(text.encode(), warn)
    else:
        text = escape_markdown(text)
    about = [f"{name}: {message[name]}" for name in ("From", "To", "Date") if message[name]]
    return "\n".join([f"# {message['Subject'] or 'Mail'}", "", *about, "", text])


def _unknown(content: bytes, encoding: str | None, warn: Warn) -> str:
    try:
        if not content.startswith((OLE, b"PK\x03\x04", b"%PDF")):
            return decode(content, encoding, warn)
    except InputError:
        if encoding:
            raise
    raise InputError("it is not text, and not a kind of file that is read")


def _binary(reader: Callable[[bytes, Warn], str]) -> Reader:
    return lambda content, _encoding, warn: apart(reader, content, warn)


READERS: dict[str, Reader] = {
    **dict.fromkeys((".md", ".markdown", ".txt", ".text", ".rst"), decode),
    **dict.fromkeys((".html", ".htm"), _html),
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods"), read_as_text),
    ".rtf": _rtf,
    ".pdf": _binary(_pdf),
    ".docx": _binary(_docx),
    ".pptx": _binary(_pptx),
    ".eml": _binary(_eml),
}


def read_text(name: str, content: bytes, encoding: str | None = None, warn: Warn = ignore) -> str:
    """A file as Markdown, or raises `InputError`. An unknown kind is tried as plain text."""
    if not content.strip():
        raise InputError("it is empty")
    try:
        reader = READERS.get(PurePath(name).suffix.lower(), _unknown)
        text = tidy(reader(content, encoding, warn)).strip()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{DAMAGED} ({type(error).__name__})") from None
    if not text:
        raise InputError("it is empty")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it has more than the limit of {MAX_CHARACTERS:,} characters of text")
    return text
