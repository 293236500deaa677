"""From a name in a list to a qualified lead in the CRM."""

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.sales import Crm, Lead, Qualification
from batonpass import END, Agent, Machine, Pipeline, Recall, Review, Task

RESEARCH = (
    "Gather what the lead's details and the passages say about them and their company. "
    "Invent nothing."
)
CRITERIA = (
    "We sell to teams of 5 to 200 people that publish content or answer support every week.\n"
    "A good lead works at such a team and can choose its tools. "
    "Students, agencies and competitors are not leads."
)
QUALIFY = f"Judge the lead by our criteria.\n\n{CRITERIA}\n"


class CompanyProfile(BaseModel):
    findings: list[str] = Field(
        max_length=6, description="what is known of them, one sentence each"
    )
    unknown: list[str] = Field([], max_length=3, description="what would matter and is not known")
    sources: list[str] = []


@workflow.defn(name="leads")
class Leads(Pipeline):
    machine = Machine(
        input=Lead,
        states={
            "research": Agent(
                RESEARCH,
                output=CompanyProfile,
                recall=Recall("input.company", episodes=3),
                cites="sources",
                then="qualify",
            ),
            "qualify": Agent(
                QUALIFY,
                output=Qualification,
                sees=["input", "research"],
                review=Review(below=0.7, matters=["verdict"]),
                then="record",
            ),
            "record": Task(Crm.record, sees=["input", "qualify"], effect="idempotent", then=END),
        },
    )
