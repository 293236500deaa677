"""Leads: recording them, and writing to them."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field
from temporalio import activity

from batonpass import Instantly, Letter, MailAddress, Mailer, Memory, current_step

OPT_OUT = 'If you would rather not hear from us, reply "unsubscribe".'

Delivery = Literal["mail", "campaign", "stopped"]  # How a pitch went out, if it did.


def _column(*headings: str) -> Any:
    """An optional field, which a file of leads may also have under these headings."""
    return Field("", json_schema_extra={"columns": list(headings), "identifies": False})


class Lead(BaseModel):
    email: MailAddress = Field(
        examples=["lead@example.com"],
        json_schema_extra={
            "columns": ["e-mail", "email address", "e-mail address", "work email", "mail"],
            "identifies": True,
        },
    )
    name: str = _column("full name", "contact", "contact name")
    first_name: str = _column("firstname", "given name")
    last_name: str = _column("lastname", "surname")
    company: str = _column("company name", "organization", "organisation", "account name")
    title: str = _column("job title", "jobtitle", "role")
    website: str = _column("website url", "domain")
    notes: str = ""
    details: dict[str, str] = {}


class Qualification(BaseModel):
    reason: str = Field(description="one or two sentences")
    score: int = Field(ge=0, le=100)
    verdict: Literal["qualified", "nurture", "unqualified"]


class Pitch(BaseModel):
    subject: str = Field(min_length=1)
    body: str = Field(min_length=1)


@dataclass(frozen=True)
class Crm:
    memory: Memory

    @activity.defn(name="record_lead")
    async def record(self, lead: Lead, judged: Qualification) -> Qualification:
        """Stores the verdict where outreach finds it. HubSpot, if set up, follows by itself."""
        heading = f"# Lead: {lead.company or lead.email}"
        verdict = f"{judged.verdict}, {judged.score} of 100. {judged.reason}"
        name = f"lead {lead.email.lower()[:190]}"
        await self.memory.add_document(current_step().user, name, f"{heading}\n\n{verdict}")
        return judged


@dataclass(frozen=True)
class Sender:
    mailer: Mailer
    instantly: Instantly

    @activity.defn(name="may_write")
    async def may_write(self, lead: Lead) -> bool:
        return await self.mailer.may_write(lead.email)

    @activity.defn(name="send_pitch")
    async def send(self, lead: Lead, pitch: Pitch) -> Delivery:
        # They may have said no while the draft waited for approval.
        if not await self.may_write(lead):
            return "stopped"
        text = f"{pitch.body}\n\n{OPT_OUT}"
        letter = Letter(to=lead.email, subject=pitch.subject, text=text, marketing=True)
        if self.instantly.campaign:
            await self.instantly.add(letter, first_name=lead.first_name, company=lead.company)
            return "campaign"
        await self.mailer.send(letter)
        return "mail"

    @activity.defn(name="introduce_lead")
    async def introduce(self, lead: Lead, summary: str) -> str:
        return f"{lead.email} is interested: {summary}"

    @activity.defn(name="stop_writing")
    async def stop(self, lead: Lead) -> None:
        await self.mailer.stop_writing(lead.email)
