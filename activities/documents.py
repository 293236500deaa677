"""Splitting a document, reconciling what was read from its parts, and filing the result."""

import datetime
from collections import Counter
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel, Field, field_validator
from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.knowledge import Passage
from batonpass import File, InputError, Memory, current_step

T = TypeVar("T")

PART = 4000  # Characters.


class Stated(BaseModel, Generic[T]):
    quote: str = Field(description="the words that state it")
    value: T


class Reading(BaseModel):
    """The fields to extract. Change them to suit your documents."""

    counterparty: Stated[str] | None = Field(None, description="the company that issued it")
    reference: Stated[str] | None = Field(None, description="its invoice, order or contract number")
    date: Stated[datetime.date] | None = None
    total: Stated[float] | None = Field(None, description="the total amount")
    currency: Stated[str] | None = None


class Citation(BaseModel):
    part: str
    quote: str


class Extracted(BaseModel):
    value: str | float | None = None
    citations: list[Citation] = []


class Record(BaseModel):
    fields: dict[str, Extracted]
    doubts: list[str] = []

    @field_validator("fields")
    @classmethod
    def _typed(cls, fields: dict[str, Extracted]) -> dict[str, Extracted]:
        """What a reviewer types must fit `Reading`, as what an agent read did."""
        given = {
            name: {"quote": "", "value": field.value}
            for name, field in fields.items()
            if field.value is not None
        }
        for name, stated in (
            Reading.model_validate(given).model_dump(mode="json", exclude_none=True).items()
        ):
            fields[name].value = stated["value"]
        return fields


def _plain(text: object) -> str:
    return " ".join(str(text).casefold().split())


def reconcile(parts: list[Passage], readings: list[Reading | None]) -> Record:
    """Takes each field's commonest value, of those whose quote is really in its part."""
    read = list(zip(parts, readings, strict=True))
    record = Record(
        fields={},
        doubts=[f"{part.id} could not be read." for part, reading in read if reading is None],
    )
    for name in Reading.model_fields:
        stated = [
            (part, found) for part, reading in read if (found := getattr(reading, name, None))
        ]
        quoted = [
            (part, found)
            for part, found in stated
            if _plain(found.quote) in _plain(part.text) and found.quote.strip()
        ]
        votes = Counter(_plain(found.value) for _, found in quoted)
        best = [
            (part, found)
            for part, found in quoted
            if _plain(found.value) == votes.most_common(1)[0][0]
        ]
        record.fields[name] = Extracted(
            value=best[0][1].model_dump(mode="json")["value"] if best else None,
            citations=[Citation(part=part.id, quote=found.quote) for part, found in best[:3]],
        )
        if len(votes) > 1:
            record.doubts.append(f"The parts disagree on {name}: {' or '.join(list(votes)[:4])}.")
        elif not votes:
            record.doubts.append(
                f"The quote for {name} is not in the document."
                if stated
                else f"No part states {name}."
            )
    return record


@dataclass(frozen=True)
class Documents:
    memory: Memory

    @activity.defn(name="split_document")
    async def split(self, file: File) -> list[Passage]:
        try:
            parts = await self.memory.passages(current_step().user, file, size=PART)
        except InputError as error:
            raise ApplicationError(str(error), non_retryable=True) from None
        return [
            Passage(id=f"{file.name}, part {number}", text=text)
            for number, text in enumerate(parts, 1)
        ]

    @activity.defn(name="file_record")
    async def file(self, file: File, record: Record) -> Record:
        """A repeat replaces what the first filed."""
        lines = [
            f"- {name}: {field.value}"
            + "".join(f' ({cited.part}: "{cited.quote}")' for cited in field.citations)
            for name, field in record.fields.items()
        ]
        name = f"{file.name[:150]} ({file.digest[:8]})"
        await self.memory.add_document(
            current_step().user, name, "\n".join([f"# Fields of {file.name}", "", *lines])
        )
        return record
