"""Leads: recording them, and writing to them."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field
from temporalio import activity

from batonpass import Instantly, Letter, MailAddress, Mailer, Memory, current_step

OPT_OUT = 'If you would rather not hear from us, reply "unsubscribe".'


def _column(*others: str, **more: Any) -> Any:
    """The other headings under which a file of leads may have this field."""
    return Field(
        json_schema_extra={"columns": list(others), "identifies": "default" not in more}, **more
    )


class Lead(BaseModel):
    email: MailAddress = _column(
        "e-mail",
        "email address",
        "e-mail address",
        "work email",
        "mail",
        examples=["lead@example.com"],
    )
    name: str = _column("full name", "contact", "contact name", default="")
    first_name: str = _column("firstname", "given name", default="")
    last_name: str = _column("lastname", "surname", default="")
    company: str = _column(
        "company name", "organization", "organisation", "account name", default=""
    )
    title: str = _column("job title", "jobtitle", "role", default="")
    website: str = _column("website url", "domain", default="")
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
        """In our own store, where outreach finds it.

        HubSpot, if it is set up, follows every step by itself.
        """
        text = f"# Lead: {lead.company or lead.email}\n\n{judged.verdict}, {judged.score} of 100. {judged.reason}"
        await self.memory.add_document(
            current_step().user, f"lead {lead.email.lower()[:190]}", text
        )
        return judged


@dataclass(frozen=True)
class Sender:
    mailer: Mailer
    instantly: Instantly

    @activity.defn(name="may_write")
    async def may_write(self, lead: Lead) -> bool:
        return await self.mailer.may_write(lead.email)

    @activity.defn(name="send_pitch")
    async def send(self, lead: Lead, pitch: Pitch) -> Literal["mail", "campaign", "stopped"]:
        # They may have said no while the draft waited for approval.
        if not await self.may_write(lead):
            return "stopped"
        letter = Letter(
            to=lead.email, subject=pitch.subject, text=f"{pitch.body}\n\n{OPT_OUT}", marketing=True
        )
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
