"""Reading dates from URLs. The console's days are in UTC."""

from datetime import UTC, date, datetime, time

from fastapi import HTTPException


def day_in(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise HTTPException(400, "Write the day as 2030-12-31.") from None


def start_of(day: date) -> float:
    return datetime.combine(day, time.min, UTC).timestamp()
