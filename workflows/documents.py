"""From a long file to typed fields. Its parts are read side by side, and doubts go to a person."""

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.documents import Documents, Reading, Record, reconcile
from batonpass import END, Agent, File, Machine, Parallel, Pipeline, Review, Task

READ = (
    "This is one part of a document. Give each field that this part states, with the words that "
    "state it, copied exactly. Leave out what it does not state."
)
EXAMPLE = {"name": "order.txt", "text": "Order 12 from Example Ltd, 3 May 2026. Total: EUR 40."}


class Upload(BaseModel):
    file: File = Field(examples=[EXAMPLE])


def doubtful(record: Record) -> str | None:
    """Why a person should see the record. With no doubts this is empty, and nobody is asked."""
    return " ".join(record.doubts)


@workflow.defn(name="documents")
class DocumentsPipeline(Pipeline):
    machine = Machine(
        input=Upload,
        result="file",
        states={
            "split": Task(Documents.split, sees=["input.file"], effect="none", then="read"),
            "read": Parallel(
                {"reader": Agent(READ, output=Reading, sees=["item.text"], on_failure="skip")},
                each="split",
                then="reconcile",
            ),
            "reconcile": Task(
                reconcile,
                sees=["split", "read"],
                effect="none",
                review=Review(when=doubtful, shows=[]),
                then="file",
            ),
            "file": Task(
                Documents.file,
                sees=["input.file", "reconcile"],
                effect="idempotent",
                then=END,
            ),
        },
    )
