"""A Word document as Markdown.

What Mammoth would drop is first written into the document as plain text.
"""

import io
import re
import zipfile
from typing import Any

import mammoth
from lxml import etree

from batonpass.errors import InputError
from batonpass.reading.html import html_text, parse_html
from batonpass.reading.office import FALLBACK, MATH, drawn_texts, equation_text, parse_xml
from batonpass.reading.text import Warn, checkbox, escape_markdown, listed
from batonpass.reading.word_numbering import Numbering, W, value_of
from batonpass.reading.workbooks import OLE

_STYLES = "p[style-name='Title'] => h1:fresh\ncomment-reference => sup"
_BODIES = re.compile(r"word/(document|footnotes|endnotes|comments)\d*\.xml")
_MARGINS = re.compile(r"word/(header|footer)\d*\.xml")
_DIAGRAMS = re.compile(r"word/diagrams/data\d*\.xml")
# The codes of Wingdings' boxes, and whether each is ticked. Word also stores them from 0xF000.
_BOXES = {0xFE: True, 0xFD: True, 0x78: True, 0xA8: False, 0x6F: False, 0x71: False}
_WINGDINGS = {
    page + code: checkbox(is_ticked) for code, is_ticked in _BOXES.items() for page in (0, 0xF000)
}
_UNREAD = {
    "charts": "//*[local-name() = 'chart']",
    "embedded files": "//*[local-name() = 'OLEObject' or local-name() = 'altChunk']",
}


def read_word(content: bytes, warn: Warn) -> str:
    if content.startswith(OLE):
        raise InputError("it is encrypted, or is an old Word file. Save it as a plain .docx")
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = filter(_BODIES.fullmatch, archive.namelist())
    bodies = {name: parse_xml(archive.read(name)) for name in names}
    for body in bodies.values():
        _prepare(body, archive, warn)

    empty_image = mammoth.images.img_element(lambda _image: {})
    converted = mammoth.convert_to_html(
        _repacked(archive, bodies), style_map=_STYLES, convert_image=empty_image
    )
    page = parse_html(converted.value)
    for what, query in _UNREAD.items():
        if count := sum(len(body.xpath(query)) for body in bodies.values()):
            warn(f"{what} are not read, and it has {count}")
    if pictures := len(page.find_all("img")):
        warn(f"pictures are not read, and it has {pictures}")
    for back_link in page.select('a[href*="-ref-"][href^="#"]'):
        back_link.extract()

    rest = _unconverted(archive, bodies, _words(page))
    return "\n\n".join([html_text(page, warn), *map(escape_markdown, rest)])


def _prepare(body: Any, archive: zipfile.ZipFile, warn: Warn) -> None:
    """Rewrites a part's XML so that Mammoth reads it as Word shows it."""
    _write_equations(body)
    _write_choices(body)
    _write_ticks(body)
    for double in body.iter(f"{W}dstrike"):
        double.tag = f"{W}strike"
    if hidden := _take_hidden(body):
        warn(f"hidden text is left out: {listed(map(repr, hidden))}")
    names = archive.namelist()
    if "word/numbering.xml" in names:
        styles = parse_xml(archive.read("word/styles.xml")) if "word/styles.xml" in names else None
        _write_numbers(body, Numbering(parse_xml(archive.read("word/numbering.xml")), styles))


def _unconverted(
    archive: zipfile.ZipFile, bodies: dict[str, Any], converted: set[str]
) -> list[str]:
    """The paragraphs that Mammoth skipped, and those of headers, footers and diagrams."""
    found = []
    for body in bodies.values():
        found += [text for text in _paragraphs(body) if _is_missing(text, converted)]
    for name in archive.namelist():
        if _MARGINS.fullmatch(name):
            found += _paragraphs(parse_xml(archive.read(name)))
        elif _DIAGRAMS.fullmatch(name):
            found += drawn_texts(archive.read(name))
    return list(dict.fromkeys(found))


def _repacked(archive: zipfile.ZipFile, changed: dict[str, Any]) -> io.BytesIO:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            content = etree.tostring(changed[name]) if name in changed else archive.read(name)
            copy.writestr(name, content)
    return packed


def _run(text: str) -> Any:
    run = etree.Element(f"{W}r")
    etree.SubElement(run, f"{W}t").text = text
    return run


def _write_equations(body: Any) -> None:
    for tag in ("oMathPara", "oMath"):
        for equation in list(body.iter(MATH + tag)):
            equation.getparent().replace(equation, _run(equation_text(equation)))


def _write_choices(body: Any) -> None:
    """Writes out the choice in each old-style drop-down list, which stores only its index."""
    for menu in list(body.iter(f"{W}ddList")):
        entries = [entry.get(f"{W}val", "") for entry in menu.iter(f"{W}listEntry")]
        chosen = int(value_of(menu, "result") or value_of(menu, "default") or 0)
        if chosen < len(entries):
            next(menu.iterancestors(f"{W}r")).addprevious(_run(entries[chosen]))


def _write_ticks(body: Any) -> None:
    """Turns boxes that are letters of the font Wingdings into Unicode's."""
    for run in list(body.iter(f"{W}r")):
        for symbol in run.findall(f"{W}sym"):
            character = chr(int(symbol.get(f"{W}char", "0"), 16))
            if symbol.get(f"{W}font") == "Wingdings" and ord(character) in _WINGDINGS:
                run.replace(symbol, _run(character.translate(_WINGDINGS))[0])
        if run.find(f"{W}rPr/{W}rFonts[@{W}ascii='Wingdings']") is not None:
            for text in run.findall(f"{W}t"):
                text.text = (text.text or "").translate(_WINGDINGS)


def _take_hidden(body: Any) -> list[str]:
    taken = []
    for run in list(body.iter(f"{W}r")):
        if value_of(run, "rPr", "vanish") not in (None, "0", "false"):
            for text in run.findall(f"{W}t"):
                taken.append((text.text or "").strip())
                run.remove(text)
    return list(filter(None, taken))


def _write_numbers(body: Any, numbering: Numbering) -> None:
    """Writes each numbered paragraph's label into its text, and takes it out of its list.

    HTML's lists would start again after each paragraph between two clauses, and have no "4.2" or
    "(b)".
    """
    for paragraph in body.iter(f"{W}p"):
        if _is_deleted(paragraph) or _is_a_second_copy(paragraph):
            continue
        label = numbering.label(paragraph)
        if label is None:
            continue
        properties = paragraph.find(f"{W}pPr")
        for numbered in properties.findall(f"{W}numPr"):
            properties.remove(numbered)
        unlisted = etree.SubElement(properties, f"{W}numPr")
        for name in ("ilvl", "numId"):
            etree.SubElement(unlisted, W + name).set(f"{W}val", "0")
        properties.addnext(_run(f"{label} ".lstrip()))


def _is_a_second_copy(paragraph: Any) -> bool:
    """Whether Mammoth skips a paragraph: a text box is stored twice, and it reads the fallback."""
    choice = next(paragraph.iterancestors("{*}Choice"), None)
    return choice is not None and choice.getparent().find(FALLBACK) is not None


def _is_deleted(paragraph: Any) -> bool:
    """Whether a tracked change has deleted or moved a paragraph, or its row."""
    paths = [f"{W}pPr/{W}rPr/{W}del", f"{W}pPr/{W}rPr/{W}moveFrom", f"{W}trPr/{W}del"]
    return any(
        owner.find(path) is not None
        for owner in (paragraph, *paragraph.iterancestors(f"{W}tr"))
        for path in paths
    )


def _paragraphs(body: Any) -> list[str]:
    found: dict[Any, str] = {}
    for piece in body.iter(f"{W}t", f"{W}tab", f"{W}br"):
        owner = next(piece.iterancestors(f"{W}p", f"{W}moveFrom", f"{W}del"), None)
        if owner is not None and owner.tag == f"{W}p":
            found[owner] = found.get(owner, "") + (piece.text or " ")
    return [
        text.strip()
        for paragraph, text in found.items()
        if text.strip() and not _is_deleted(paragraph)
    ]


def _words(page: Any) -> set[str]:
    """A page's words, with and without a break at each tag, since one can be inside a word."""
    return set(re.findall(r"\w+", f"{page.get_text()} {page.get_text(' ')}"))


def _is_missing(paragraph: str, converted: set[str]) -> bool:
    words = re.findall(r"\w+", paragraph)
    return 2 * sum(word not in converted for word in words) > len(words)
