"""What Word's and PowerPoint's XML share: parsing, equations, and numbered lists' labels."""

from typing import Any

from lxml import etree

DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
# Holds a second copy of some content, for old programs.
FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"

# Each structure of an equation, from its parts. Any other is its parts in a row.
_STRUCTURES = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
    "bar": "bar({e})",
}
_PARTS = ("num", "den", "e", "sup", "sub", "lim", "deg")
_SEPARATORS = {"m": "; ", "mr": ", ", "eqArr": "; ", "oMathPara": "; "}
_ROMAN = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)
_MAX_SPELT = 4000  # From here on, a label is in digits whatever its style.


def parse_xml(content: bytes) -> Any:
    return etree.fromstring(content, etree.XMLParser(resolve_entities=False, huge_tree=True))


def bracketed(text: str) -> str:
    """Puts all but a single term in brackets, so that a + b over c does not become a + b/c."""
    text = text.strip()
    is_one_term = len(text) < 2 or text.isdigit()
    return text if is_one_term else f"({text})"


def equation_text(element: Any) -> str:
    """An equation on one line, as people type one."""
    return " ".join(_spaced(element).split())


def _spaced(element: Any) -> str:
    """An element's text, with spaces around each structure, or two and a half would be 21/2."""
    name = etree.QName(element).localname
    if name == "t":
        return str(element.text or "")
    children = [
        child for child in element if isinstance(child.tag, str) and not child.tag.endswith("Pr")
    ]
    texts = [_spaced(child) for child in children]
    parts = dict.fromkeys(_PARTS, "")
    parts |= {
        etree.QName(child).localname: bracketed(text)
        for child, text in zip(children, texts, strict=True)
    }

    def sign(setting: str, usual: str) -> str:
        found = element.find(f"{MATH}{name}Pr/{MATH}{setting}")
        return usual if found is None else str(found.get(f"{MATH}val", usual))

    if name in _STRUCTURES:
        return f" {_STRUCTURES[name].format(**parts)} "
    if name == "func":
        return f" {' '.join(texts)} "
    if name == "d":
        return sign("begChr", "(") + sign("sepChr", "|").join(texts) + sign("endChr", ")")
    if name == "rad":
        return f" {parts['e']}^(1/{parts['deg']}) " if parts["deg"] else f" \u221a{parts['e']} "
    if name == "acc":
        return parts["e"] + sign("chr", "\u0302")
    if name == "nary":
        lower = f"_{parts['sub']}" if parts["sub"] else ""
        upper = f"^{parts['sup']}" if parts["sup"] else ""
        return sign("chr", "\u222b") + f"{lower}{upper} {parts['e']}"
    if name in _SEPARATORS:
        return _SEPARATORS[name].join(map(str.strip, texts))
    return "".join(texts)


def numeral(number: int, style: str) -> str:
    """A number as a list's label. `style` is as in HTML: "1", "a", "A", "i" or "I"."""
    if style.lower() not in ("a", "i") or not 0 < number < _MAX_SPELT:
        return str(number)
    if style.lower() == "a":
        repeats, letter = divmod(number - 1, 26)
        text = chr(ord("a") + letter) * (repeats + 1)
    else:
        text = ""
        for value, letters in _ROMAN:
            count, number = divmod(number, value)
            text += letters * count
    return text.upper() if style.isupper() else text


def drawn_texts(content: bytes) -> list[str]:
    """The paragraphs of a part such as a SmartArt diagram."""
    paragraphs = parse_xml(content).iter(f"{DRAWING}p")
    texts = (
        "".join(run.text or "" for run in paragraph.iter(f"{DRAWING}t")) for paragraph in paragraphs
    )
    return [text for text in texts if text.strip()]
