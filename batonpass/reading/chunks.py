"""Markdown in passages that follow its structure. Each begins with the headings that it stands under."""

import re
from collections.abc import Iterator

from batonpass.protocol.values import clip

PASSAGE = 900  # Characters. The default embedding model reads about 1,000.
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_BREAKS = (r"\n", r"(?<=[.!?\u3002\uff01\uff1f])", r"(?<=\s)")  # From the best place to cut to the worst.


def _paragraphs(text: str) -> Iterator[tuple[int, str]]:
    """Each with its level if it is a heading, and 0 if not. A fenced block is one paragraph."""
    lines: list[str] = []
    fenced = False
    for line in [*text.split("\n"), None]:
        if line is not None and line.lstrip().startswith(("```", "~~~")):
            fenced = not fenced
        heading = None if fenced or line is None else _HEADING.fullmatch(line.strip())
        if line and not fenced and len(lines) == 1 and re.fullmatch(r"={3,}|-{3,}", line.strip()):
            yield 1 if "=" in line else 2, lines.pop().strip()
        elif line is None or heading or not (fenced or line.strip()):
            yield from [(0, "\n".join(lines))] * bool(lines)
            yield from [(len(heading[1]), heading[2].rstrip("# "))] if heading else []
            lines = []
        else:
            lines.append(line.rstrip())


def _packed(parts: list[str], size: int, joint: str) -> list[str]:
    packed: list[str] = []
    for part in parts:
        if packed and len(packed[-1]) + len(joint) + len(part) <= size:
            packed[-1] += joint + part
        else:
            packed.append(part)
    return packed


def _split(text: str, size: int, depth: int = 0) -> list[str]:
    if len(text) <= size:
        return [text]
    if depth == len(_BREAKS):
        return [text[at : at + size] for at in range(0, len(text), size)]
    parts = [piece for part in re.split(_BREAKS[depth], text) for piece in _split(part, size, depth + 1)]
    return _packed(parts, size, "" if depth else "\n")


def chunks(text: str, size: int = PASSAGE) -> list[str]:
    sections: list[tuple[dict[int, str], list[str]]] = [({}, [])]
    for level, paragraph in _paragraphs(text):
        headings, body = sections[-1]
        if not level:
            body += [part.strip("\n ") for part in _split(paragraph, size) if part.strip()]
            continue
        if not body and all(above < level for above in headings):
            sections.pop()  # It has only subsections, which carry its heading.
        sections.append(({above: name for above, name in headings.items() if above < level} | {level: paragraph}, []))
    found = []
    for headings, body in sections:
        title = " > ".join(clip(heading, size // 3) for heading in headings.values())
        whole = [heading for heading in list(headings.values())[-1:] if len(heading) > size // 3]
        parts = _packed([*(part for heading in whole for part in _split(heading, size)), *body], size, "\n\n")
        found += [f"{title}\n\n{part}".strip() for part in parts or [""]]
    return list(filter(None, found))
