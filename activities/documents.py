"""Splitting a document, reconciling what was read from its parts, and filing the result."""

import datetime
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, Field, field_validator
from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.knowledge import Passage
from batonpass import File, InputError, Memory, current_step

T = TypeVar("T")

PART_CHARACTERS = 4000
MAX_CITATIONS = 3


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
        """Converts each value as `Reading` would, so that a reviewer's edit is checked too."""
        given = {
            name: {"quote": "", "value": field.value}
            for name, field in fields.items()
            if field.value is not None
        }
        converted = Reading.model_validate(given).model_dump(mode="json", exclude_none=True)
        for name, stated in converted.items():
            fields[name].value = stated["value"]
        return fields


class Mention(NamedTuple):
    """What the reader of one part found for one field."""

    part: Passage
    stated: Stated[Any]

    @property
    def is_quoted(self) -> bool:
        """Whether the quote is really in the part."""
        quote = _normalised(self.stated.quote)
        return bool(quote) and quote in _normalised(self.part.text)


def _normalised(text: object) -> str:
    return " ".join(str(text).casefold().split())


def reconcile(parts: list[Passage], readings: list[Reading | None]) -> Record:
    """Takes each field's commonest value, of those whose quote is really in its part."""
    doubts = []
    mentions: dict[str, list[Mention]] = {name: [] for name in Reading.model_fields}
    for part, reading in zip(parts, readings, strict=True):
        if reading is None:
            doubts.append(f"{part.id} could not be read.")
            continue
        for name, stated in reading:
            if stated is not None:
                mentions[name].append(Mention(part, stated))

    record = Record(fields={}, doubts=doubts)
    for name, found in mentions.items():
        record.fields[name], doubt = _choose(name, found)
        if doubt:
            record.doubts.append(doubt)
    return record


def _choose(name: str, mentions: list[Mention]) -> tuple[Extracted, str | None]:
    """One field's value, and any doubt about it."""
    if not mentions:
        return Extracted(), f"No part states {name}."
    by_value: dict[str, list[Mention]] = defaultdict(list)
    for mention in mentions:
        if mention.is_quoted:
            by_value[_normalised(mention.stated.value)].append(mention)
    if not by_value:
        return Extracted(), f"The quote for {name} is not in the document."

    best = max(by_value.values(), key=len)
    value = best[0].stated.model_dump(mode="json")["value"]
    citations = [Citation(part=part.id, quote=stated.quote) for part, stated in best]
    extracted = Extracted(value=value, citations=citations[:MAX_CITATIONS])
    if len(by_value) > 1:
        rivals = " or ".join(list(by_value)[:4])
        return extracted, f"The parts disagree on {name}: {rivals}."
    return extracted, None


@dataclass(frozen=True)
class Documents:
    memory: Memory

    @activity.defn(name="split_document")
    async def split(self, file: File) -> list[Passage]:
        try:
            parts = await self.memory.passages(current_step().user, file, size=PART_CHARACTERS)
        except InputError as error:
            raise ApplicationError(str(error), non_retryable=True) from None
        return [
            Passage(id=f"{file.name}, part {number}", text=text)
            for number, text in enumerate(parts, 1)
        ]

    @activity.defn(name="file_record")
    async def file(self, file: File, record: Record) -> Record:
        """A repeat replaces what the first filed."""
        lines = [f"# Fields of {file.name}", ""]
        for name, field in record.fields.items():
            quotes = "".join(f' ({cited.part}: "{cited.quote}")' for cited in field.citations)
            lines.append(f"- {name}: {field.value}{quotes}")
        document = f"{file.name[:150]} ({file.digest[:8]})"
        await self.memory.add_document(current_step().user, document, "\n".join(lines))
        return record
