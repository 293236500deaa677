"""A report as one HTML file, with no script and nothing to fetch."""

import re
from difflib import SequenceMatcher

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from batonpass.insight.replay.report import ReplayReport
from batonpass.machine.engine.views import as_text
from batonpass.protocol.values import Json, clip, printable

_SHOWN = 20_000  # Characters of one value.
_COMPARED = 3000  # Words. Comparing more would take seconds.


def render(report: ReplayReport) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    template = environment.get_template("report.html")
    return printable(template.render(report=report, side_by_side=side_by_side))


def side_by_side(was: Json, now: Json) -> tuple[Markup, Markup]:
    """Both values as HTML, with the words in which they differ highlighted."""
    old, new = _words(was), _words(now)
    if was is None or now is None or max(len(old), len(new)) > _COMPARED:
        return escape("".join(old)), escape("".join(new))
    left, right = Markup(), Markup()
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_text = "".join(old[old_start:old_end])
        new_text = "".join(new[new_start:new_end])
        if operation == "equal":
            left += old_text
            right += new_text
            continue
        if old_text:
            left += Markup("<del>{}</del>").format(old_text)
        if new_text:
            right += Markup("<ins>{}</ins>").format(new_text)
    return left, right


def _words(value: Json) -> list[str]:
    text = "" if value is None else clip(as_text(value, _SHOWN), _SHOWN)
    return re.findall(r"\S+[ \t]*|\s+", text)
