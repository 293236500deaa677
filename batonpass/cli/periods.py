"""`--since` and `--until`."""

import math
import re
from datetime import datetime, timedelta
from typing import Annotated

import typer

from batonpass.errors import InputError

Since = Annotated[str | None, typer.Option(help="A date, or a time ago such as 12h, 7d or 2w.")]
Until = Annotated[str | None, typer.Option(help="As --since. A date is not itself included.")]
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def period(since: str | None, until: str | None) -> tuple[float, float]:
    start = _moment("--since", since) if since else 0
    end = _moment("--until", until) if until else math.inf
    if end <= start:
        raise InputError("--until must be later than --since.")
    return start, end


def _moment(option: str, text: str) -> float:
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([hdw])", text.strip().lower()):
            amount, unit = ago.groups()
            elapsed = timedelta(**{_UNITS[unit]: float(amount)})
            return (datetime.now().astimezone() - elapsed).timestamp()
        return datetime.fromisoformat(text).astimezone().timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} takes a date like 2030-01-31, "
            f"or a time ago like 12h, 7d or 2w, not {text!r}."
        ) from None
