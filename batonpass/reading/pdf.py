"""A PDF as Markdown: a section per page, with its ticks and comments, and one for its form."""

import io
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from pypdf import PdfReader

from batonpass.errors import InputError
from batonpass.reading.text import Warn, checkbox, escape_markdown, listed

MAX_PAGES = 5000
_PUSH_BUTTON = 1 << 16  # Among a field's flags.
_MIN_SAMPLE = 12  # A font with fewer characters than this cannot be judged.
_GLYPH_NAME = re.compile(r"/[A-Za-z]{0,8}\d+(?=/|\s|$)|\(cid:\d+\)")


@dataclass(frozen=True, eq=False)
class _Piece:
    """Some text on a page, and where it begins."""

    text: str
    x: float
    y: float
    font: Any


def read_pdf(content: bytes, warn: Warn) -> str:
    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise InputError("it is encrypted. Save a copy without its password")
    if len(reader.pages) > MAX_PAGES:
        raise InputError(f"it has {len(reader.pages):,} pages, and the limit is {MAX_PAGES:,}")
    sections = {}
    blank, garbled, pictured = [], [], []
    for number, page in enumerate(reader.pages, 1):
        text, pieces = _text_of(page)
        garbage = _garbage(pieces)
        legible = [piece for piece in pieces if piece not in garbage]
        if garbage:
            garbled.append(f"page {number}")
            text = "".join(piece.text for piece in legible)
        elif not text.strip():
            blank.append(f"page {number}")
        elif _has_pictures(page):
            pictured.append(f"page {number}")
        sections[f"Page {number}"] = "\n".join([text.strip(), *_annotations(page, legible)]).strip()
    sections["Form"] = "\n".join(_filled_fields(reader))

    if not any(sections.values()):
        if garbled:
            raise InputError("its fonts give garbage in place of text. Run it through OCR first")
        raise InputError("it has no text, so it is probably scanned. Run it through OCR first")
    if garbled:
        warn(
            f"fonts give garbage in place of text on {listed(garbled)}, "
            "and that is left out. Run it through OCR"
        )
    if blank:
        warn(f"there is no text on {listed(blank)}, which may be scanned. Run it through OCR")
    if pictured:
        warn(f"pictures are not read, and there are some on {listed(pictured)}")
    if attached := list(reader.attachments):
        warn(f"its attachments are left out: {listed(attached)}")
    parts = [f"# {name}\n\n{escape_markdown(text)}" for name, text in sections.items() if text]
    return _rejoined("\n\n".join(parts))


def _text_of(page: Any) -> tuple[str, list[_Piece]]:
    pieces = []

    def note(text: str, page_matrix: Any, text_matrix: Any, font: Any, _size: Any) -> None:
        a, b, c, d, left, bottom = page_matrix
        x, y = text_matrix[4:]
        pieces.append(_Piece(text, a * x + c * y + left, b * x + d * y + bottom, font))

    return page.extract_text(visitor_text=note), pieces


def _garbage(pieces: list[_Piece]) -> set[_Piece]:
    """The pieces in fonts that draw letters without saying which they are."""
    by_font = defaultdict[int, list[_Piece]](list)
    for piece in pieces:
        by_font[id(piece.font)].append(piece)
    if not any(_is_garbage(found) for found in by_font.values() if _can_be_judged(found)):
        return set()
    return {piece for found in by_font.values() if _is_garbage(found) for piece in found}


def _visible_characters(pieces: list[_Piece]) -> list[str]:
    return [
        character
        for piece in pieces
        for character in piece.text
        if not character.isspace() and character not in "._-"
    ]


def _can_be_judged(pieces: list[_Piece]) -> bool:
    """Whether a font sets enough text. One with few characters is for bullets or symbols."""
    visible = _visible_characters(pieces)
    return len(visible) >= _MIN_SAMPLE and len(set(visible)) > 3


def _is_garbage(pieces: list[_Piece]) -> bool:
    font = pieces[0].font or {}
    text = " ".join(piece.text for piece in pieces)
    visible = _visible_characters(pieces)
    if font.get("/Encoding") in ("/Identity-H", "/Identity-V") and "/ToUnicode" not in font:
        return True
    broken = sum(
        c == "\ufffd" or unicodedata.category(c) in ("Cc", "Cn", "Co", "Cs") for c in visible
    )
    if text.count("/") > len(visible) / 10:
        broken += sum(map(len, _GLYPH_NAME.findall(text)))
    if broken > 0.3 * len(visible):
        return True
    # A font that was cut down to the letters in use numbers them from the first sign, which is "!".
    signs = sum(c in "!\"#&'*" for c in visible)
    return signs > 0.2 * len(visible) and not re.search(r"[a-z]{3}", text)


def _has_pictures(page: Any) -> bool:
    if "/Resources" not in page or "/XObject" not in page["/Resources"]:
        return False
    return any(
        drawn.get_object().get("/Subtype") == "/Image"
        for drawn in page["/Resources"]["/XObject"].values()
    )


def _annotations(page: Any, pieces: list[_Piece]) -> list[str]:
    """A line for each of a page's check boxes, and for each of its comments."""
    boxes = []
    comments = []
    for entry in page.annotations or []:
        annotation = entry.get_object()
        if not isinstance(annotation, dict):
            continue
        kind = annotation.get("/Subtype")
        if kind == "/Widget" and _is_a_box(annotation):
            boxes.append(annotation)
        elif kind not in ("/Widget", "/Link", "/Popup"):
            text = _inherited(annotation, "/Contents")
            if text:
                comments.append(f"Comment: {text}")
    return [*map(_box_line, boxes, _printed_labels(boxes, pieces)), *comments]


def _is_a_box(widget: Any) -> bool:
    if _inherited(widget, "/FT") != "/Btn":
        return False
    flags = _inherited(widget, "/Ff") or 0
    return not flags & _PUSH_BUTTON


def _inherited(widget: Any, name: str) -> Any:
    """An entry of a widget, or else of its field, which may hold its name, kind and value."""
    owners = [widget, widget["/Parent"]] if "/Parent" in widget else [widget]
    return next((owner[name] for owner in owners if name in owner), None)


def _box_line(box: Any, printed: str) -> str:
    """A check box with its label. `printed` is needed since names are often like "Check Box 3"."""
    drawings = box["/AP"].get("/N", {}).get_object() if "/AP" in box and "/N" in box["/AP"] else {}
    states = [state for state in drawings if state != "/Off"]
    value = _inherited(box, "/V")
    is_in_group = "/T" not in box and states
    if is_in_group and value is not None:
        is_ticked = value in states  # A group's value names the chosen box.
    else:
        is_ticked = (value or box.get("/AS") or "/Off") not in ("/Off", "Off")
    name = str(_inherited(box, "/TU") or _inherited(box, "/T") or "")
    if is_in_group:
        name += f": {states[0].lstrip('/')}"
    label = f"{printed} ({name})" if printed and printed.casefold() != name.casefold() else name
    return f"{checkbox(is_ticked)} {label}"


def _printed_labels(boxes: list[Any], pieces: list[_Piece]) -> list[str]:
    """The words that are printed as each box's label, or "".

    On a line where words follow every box, those are the labels. On any other, the words before
    each box are.
    """
    sides = [_beside(box, pieces) for box in boxes]
    heights = [round(float(box["/Rect"][1]) / 4) for box in boxes]
    labelled_before = {
        height for height, (_, after) in zip(heights, sides, strict=True) if after is None
    }
    chosen = [
        before if height in labelled_before else after
        for height, (before, after) in zip(heights, sides, strict=True)
    ]
    # A piece that two boxes chose would label one of them wrongly.
    shared = {piece for piece, count in Counter(chosen).items() if count > 1}
    return [
        piece.text.strip().partition("\n")[0] if piece and piece not in shared else ""
        for piece in chosen
    ]


def _beside(box: Any, pieces: list[_Piece]) -> tuple[_Piece | None, _Piece | None]:
    """The texts on a box's line that begin last before it, and just after it."""
    left, bottom, right, top = map(float, box["/Rect"])
    level = [piece for piece in pieces if piece.text.strip() and bottom - 3 <= piece.y <= top]
    before = [piece for piece in level if piece.x < left]
    after = [piece for piece in level if left <= piece.x <= right + 2 * (right - left)]
    return max(before, key=lambda p: p.x, default=None), min(after, key=lambda p: p.x, default=None)


def _filled_fields(reader: PdfReader) -> list[str]:
    lines = []
    for name, field in (reader.get_fields() or {}).items():
        value = field.get("/V")
        if field.get("/FT") != "/Btn" and value and isinstance(value, str | list):
            shown = ", ".join(map(str, value)) if isinstance(value, list) else value.lstrip("/")
            lines.append(f"{field.get('/TU') or name}: {shown}")
    return lines


def _rejoined(text: str) -> str:
    """Joins words that were broken at the end of a line.

    A word that has a hyphen elsewhere in the text keeps it.
    """
    compounds = set(re.findall(r"\b\w++-\w+", text))

    def whole(word: re.Match[str]) -> str:
        hyphenated = f"{word[1]}-{word[2]}"
        return hyphenated if hyphenated in compounds else word[1] + word[2]

    return re.sub(r"\b([^\W\d]++)[-\xad]\n([a-z\xdf-\xff]\w*)", whole, text)
