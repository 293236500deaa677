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
    return printable(
        environment.get_template("report.html").render(report=report, side_by_side=side_by_side)
    )


def side_by_side(was: Json, now: Json) -> tuple[Markup, Markup]:
    """Both as text, with the words in which they differ marked."""
    old, new = (_words(value) for value in (was, now))
    if was is None or now is None or max(len(old), len(new)) > _COMPARED:
        return escape("".join(old)), escape("".join(new))
    left, right = Markup(), Markup()
    for operation, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        taken, given = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        if operation == "equal":
            left, right = left + taken, right + given
            continue
        if taken:
            left += Markup("<del>{}</del>").format(taken)
        if given:
            right += Markup("<ins>{}</ins>").format(given)
    return left, right


def _words(value: Json) -> list[str]:
    text = "" if value is None else clip(as_text(value, _SHOWN), _SHOWN)
    return re.findall(r"\S+[ \t]*|\s+", text)
