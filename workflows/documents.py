"""From a long file to typed fields: its parts are read side by side, and what is in doubt goes to a
person.
"""

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.documents import Documents, Reading, Record, reconcile
from batonpass import END, Agent, File, Machine, Parallel, Pipeline, Review, Task


class Upload(BaseModel):
    file: File = Field(
        examples=[
            {"name": "order.txt", "text": "Order 12 from Example Ltd, 3 May 2026. Total: EUR 40."}
        ]
    )


def doubtful(record: Record) -> str | None:
    return " ".join(record.doubts)


# fmt: off
DOCUMENTS = Machine(input=Upload, result="file", states={
    "split": Task(Documents.split, sees=["input.file"], effect="none", then="read"),
    "read": Parallel(each="split", then="reconcile", branches={
        "reader": Agent(
            "This is one part of a document. Give each field that this part states, with the words that state it, "
            "copied exactly. Leave out what it does not state.",
            output=Reading, sees=["item.text"], on_failure="skip",
        ),
    }),
    "reconcile": Task(
        reconcile, sees=["split", "read"], effect="none", review=Review(when=doubtful, shows=[]), then="file",
    ),
    "file": Task(Documents.file, sees=["input.file", "reconcile"], effect="idempotent", then=END),
})
# fmt: on


@workflow.defn(name="documents")
class DocumentsPipeline(Pipeline):
    machine = DOCUMENTS
