"""A document of any kind as Markdown, so that one chunker serves them all."""

import io
import re
import zipfile
from collections.abc import Callable
from itertools import zip_longest
from pathlib import PurePath
from typing import Any, TypeAlias

from batonpass.errors import InputError
from batonpass.reading.apart import apart
from batonpass.reading.mime import parse_message
from batonpass.reading.tables import header_of, read_sheets
from batonpass.reading.text import DAMAGED, Warn, decode, ignore, listed, tidy
from batonpass.reading.workbooks import OLE

Reader: TypeAlias = Callable[[bytes, str | None, Warn], str]
MAX_CHARACTERS = 20_000_000
MAX_PAGES = 5000


def _pdf(content: bytes, warn: Warn) -> str:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise InputError("it is encrypted. Save a copy without its password")
    if len(reader.pages) > MAX_PAGES:
        raise InputError(f"it has {len(reader.pages):,} pages, and the limit is {MAX_PAGES:,}")
    pages = {f"Page {number}": page.extract_text().strip() for number, page in enumerate(reader.pages, 1)}
    blank = [name.lower() for name, text in pages.items() if not text]
    filled = [(field.get("/TU") or name, field.get("/V")) for name, field in (reader.get_fields() or {}).items()]
    pages["Form"] = "\n".join(
        f"{name}: {str(value).lstrip('/')}" for name, value in filled if isinstance(value, str | list) and value
    )
    if not any(pages.values()):
        raise InputError("it has no text, so it is probably scanned. Run it through OCR first")
    if blank:
        warn(f"there is no text on {listed(blank)}, which may be scanned. Run it through OCR")
    text = "\n\n".join(f"# {name}\n\n{_unmarked(text)}" for name, text in pages.items() if text)
    compounds = set(re.findall(r"\b\w++-\w+", text))  # Their hyphen stays, even at the end of a line.
    return re.sub(
        r"\b([^\W\d]++)[-\xad]\n([a-z\xdf-\xff]\w*)",
        lambda word: whole if (whole := f"{word[1]}-{word[2]}") in compounds else word[1] + word[2],
        text,
    )


def _docx(content: bytes, warn: Warn) -> str:
    import mammoth

    from batonpass.reading.html import html_text, parse_html

    if content.startswith(OLE):
        raise InputError("it is encrypted, or is an old Word file. Save it as a plain .docx")
    styles = "p[style-name='Title'] => h1:fresh\ncomment-reference => sup"
    bare = mammoth.images.img_element(lambda _image: {})
    page = parse_html(mammoth.convert_to_html(io.BytesIO(content), style_map=styles, convert_image=bare).value)
    if pictures := len(page.find_all("img")):
        warn(f"pictures are not read, and it has {pictures}")
    for back in page.select('a[href*="-ref-"][href^="#"]'):
        back.extract()
    archive = zipfile.ZipFile(io.BytesIO(content))
    margins = [  # Mammoth leaves headers and footers out.
        "".join(run.get_text() for run in paragraph.find_all("w:t"))
        for name in archive.namelist()
        if re.fullmatch(r"word/(header|footer)\d*\.xml", name)
        for paragraph in parse_html(archive.read(name).decode()).find_all("w:p")
    ]
    return "\n\n".join([html_text(page, warn), *map(_unmarked, dict.fromkeys(margins))])


def _html(content: bytes, encoding: str | None, warn: Warn) -> str:
    return apart(_page, decode(content, encoding, warn).encode(), warn)


def _page(content: bytes, warn: Warn) -> str:
    from batonpass.reading.html import html_text, parse_html

    return html_text(parse_html(content.decode()), warn)


def _rtf(content: bytes, encoding: str | None, warn: Warn) -> str:
    from striprtf.striprtf import rtf_to_text

    convert: Callable[..., str] = rtf_to_text
    return _unmarked(convert(decode(content, encoding, warn), errors="replace"))


def _eml(content: bytes, warn: Warn) -> str:
    message = parse_message(content)
    body: Any = message.get_body(("plain", "html"))
    if attached := [name for part in message.walk() if (name := part.get_filename())]:
        warn(f"its attachments are left out: {listed(attached)}")
    text = body.get_content() if body else ""
    text = _page(text.encode(), warn) if body and body.get_content_subtype() == "html" else _unmarked(text)
    about = [f"{name}: {message[name]}" for name in ("From", "To", "Date") if message[name]]
    return "\n".join([f"# {message['Subject'] or 'Mail'}", "", *about, "", text])


def _table(content: bytes, encoding: str | None, warn: Warn) -> str:
    """Each row names its columns, so that it makes sense when it is found alone."""
    paragraphs = []
    for sheet in read_sheets(content, encoding, warn):
        rows, at = [cells for _, cells in sheet.rows], header_of(sheet)
        is_prose = sum(map(bool, rows[at])) < 2 or at == len(rows) - 1
        lines = ["; ".join(filter(None, cells)) for cells in (rows if is_prose else rows[:at])]
        for cells in [] if is_prose else rows[at + 1 :]:
            pairs = zip_longest(rows[at], cells, fillvalue="")
            lines.append("; ".join(f"{label}: {cell}" if label else cell for label, cell in pairs if cell))
        paragraphs += [f"# {sheet.name}"] * bool(sheet.name) + [_unmarked(" ".join(line.split())) for line in lines]
        for note in sheet.notes:
            warn(note)
    return "\n\n".join(paragraphs)


def _unmarked(text: str) -> str:
    return re.sub(r"^(#|```|~~~)", r"\\\1", text, flags=re.MULTILINE)


def _binary(reader: Callable[[bytes, Warn], str]) -> Reader:
    return lambda content, _encoding, warn: apart(reader, content, warn)


READERS: dict[str, Reader] = {
    **dict.fromkeys((".md", ".markdown", ".txt", ".text", ".rst"), decode),
    **dict.fromkeys((".html", ".htm"), _html),
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods"), _table),
    ".rtf": _rtf,
    ".pdf": _binary(_pdf),
    ".docx": _binary(_docx),
    ".eml": _binary(_eml),
}


def read_text(name: str, content: bytes, encoding: str | None = None, warn: Warn = ignore) -> str:
    """Raises `InputError` with the cause. A kind that we do not know is tried as plain text."""
    if not content.strip():
        raise InputError("it is empty")
    try:
        text = tidy(READERS.get(PurePath(name).suffix.lower(), decode)(content, encoding, warn)).strip()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{DAMAGED} ({type(error).__name__})") from None
    if not text:
        raise InputError("it is empty")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it has more than the limit of {MAX_CHARACTERS:,} characters of text")
    return text
