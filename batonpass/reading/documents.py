"""A document of any kind as Markdown, so that one chunker serves them all."""

import io
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from batonpass.errors import InputError
from batonpass.reading.html import read_html
from batonpass.reading.tables import OLE, check_archive, read_table
from batonpass.reading.text import decode, tidy

MAX_CHARACTERS = 20_000_000
MAX_PAGES = 5000


def _pdf(content: bytes) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise InputError("it is encrypted. Save a copy without its password")
    if len(reader.pages) > MAX_PAGES:
        raise InputError(f"it has {len(reader.pages):,} pages, and the limit is {MAX_PAGES:,}")
    pages, size = [], 0
    for number, page in enumerate(reader.pages, 1):
        if text := page.extract_text().strip():
            pages.append(f"# Page {number}\n\n{_unmarked(text)}")
        if (size := size + len(text)) > MAX_CHARACTERS:
            break
    if not pages:
        raise InputError("it has no text, so it is probably scanned. Run it through OCR first")
    return "\n\n".join(pages)


def _docx(content: bytes) -> str:
    import docx

    if content.startswith(OLE):
        raise InputError("it is encrypted, or is an old Word file. Save it as a plain .docx")
    check_archive(content)
    document = docx.Document(io.BytesIO(content))
    styles = {style.style_id: style.name or "" for style in document.styles}
    return "\n\n".join(_blocks(document.element.body, styles))


def _blocks(parent: Any, styles: dict[str, str]) -> Iterator[str]:
    """Walks the XML, since python-docx's paragraphs leave out tracked insertions and content controls."""
    for element in parent:
        match str(element.tag).rpartition("}")[2]:
            case "p":
                runs = element.xpath(
                    ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::*[local-name()='Fallback'])]"
                )
                heading = re.fullmatch(r"heading ([1-6])|title", styles.get(element.style, ""), re.IGNORECASE)
                text = "".join(run.text for run in runs).strip()
                yield f"{'#' * int(heading[1] or 1)} {text}" if heading and text else _unmarked(text)
            case "tbl":
                rows = ([" ".join(_blocks(cell, styles)) for cell in row.tc_lst] for row in element.tr_lst)
                yield "\n".join(" | ".join(cells) for cells in rows)
            case "sdt" | "sdtContent" | "ins" | "customXml":
                yield from _blocks(element, styles)


def _table(content: bytes) -> str:
    """Each row names its columns, so that it makes sense when it is found alone."""
    headings, rows = read_table(content)
    paragraphs = []
    for row in rows:
        labels = [*headings, *[""] * (len(row.cells) - len(headings))]
        cells = zip(labels, row.cells.values(), strict=True)
        paragraphs.append("; ".join(f"{label}: {cell}" if label else cell for label, cell in cells if cell))
    return "\n\n".join(_unmarked(" ".join(paragraph.split())) for paragraph in paragraphs or ["; ".join(headings)])


def _unmarked(text: str) -> str:
    return re.sub(r"^(#|```|~~~)", r"\\\1", text, flags=re.MULTILINE)


READERS: dict[str, Callable[[bytes], str]] = {
    **dict.fromkeys((".md", ".markdown", ".txt", ".text", ".rst"), decode),
    **dict.fromkeys((".html", ".htm"), read_html),
    **dict.fromkeys((".csv", ".tsv", ".xlsx"), _table),
    ".pdf": _pdf,
    ".docx": _docx,
}


def read_text(name: str, content: bytes) -> str:
    """Raises `InputError` with the cause. A kind that we do not know is tried as plain text."""
    if not content.strip():
        raise InputError("it is empty")
    try:
        text = tidy(READERS.get(PurePath(name).suffix.lower(), decode)(content)).strip()
    except InputError:
        raise
    except Exception as error:  # Parsers raise nearly anything at a damaged file.
        raise InputError(
            f"it is damaged, or is not the kind of file that its name says ({type(error).__name__})"
        ) from None
    if not text:
        raise InputError("it is empty")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it has more than the limit of {MAX_CHARACTERS:,} characters of text")
    return text
