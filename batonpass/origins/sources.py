"""The sources that a run's plan and its past hold."""

from collections.abc import Iterator
from threading import Lock

from cachetools import LRUCache, cached

from batonpass.origins.content import Content
from batonpass.origins.targets import targets_in
from batonpass.origins.tracing import CallResult, Edit, Hearsay, Source, TrustedText, Values
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.past import Entry, Signoff
from batonpass.protocol.plan import CONVERSATION, INPUT, Plan
from batonpass.protocol.values import Json, pick

INSTRUCTIONS = "the instructions"
MESSAGE = "the customer's message"
_AUTHORS_KEYWORDS = ("description", "default", "const", "enum")


@cached(LRUCache(256), key=lambda plan: plan.digest, lock=Lock())
def in_plan(plan: Plan) -> TrustedText:
    """The instructions, and what the pipeline's author wrote into its tools and outputs.

    An MCP server is no author.
    """
    written: list[Json] = []
    for step in plan.steps.values():
        if step.prompting and step.output:
            written += [step.prompting.instructions, *_written_into(step.output.json_schema)]
        if step.calling and not (step.callee and step.callee.kind == "mcp"):
            written += [step.calling.description, *_written_into(step.calling.parameters)]
        written += [step.default, *(label for label, _ in step.labels)]
    return TrustedText(INSTRUCTIONS, Content(written))


def _written_into(schema: Json) -> Iterator[Json]:
    if isinstance(schema, list):
        for inner in schema:
            yield from _written_into(inner)
    elif isinstance(schema, dict):
        for keyword, inner in schema.items():
            # With an object as its value, the keyword is a property of that name.
            if keyword in _AUTHORS_KEYWORDS and not isinstance(inner, dict):
                yield inner
            else:
                yield from _written_into(inner)


def in_entry(entry: Entry, plan: Plan) -> list[Source]:
    if entry.call:
        return _of_call(entry.state, entry.call, plan)
    if entry.signoff:
        return _of_decision(entry.signoff, entry.output)
    if entry.state == INPUT:
        return _of_input(entry)
    if any(record.role == "user" for record in entry.messages):
        return [TrustedText(MESSAGE, Content(entry.output))]
    if entry.state:
        return [Hearsay(output_of(entry.state), Content(entry.output))]
    return [
        Hearsay(f"a message from {record.author}", Content(entry.output))
        for record in entry.messages
    ]


def output_of(state: str) -> str:
    return f"the output of `{state}`"


def _of_call(state: str, call: ToolCallRecord, plan: Plan) -> list[Source]:
    only_reads = call.continues_result or plan.only_reads(state, call.tool)
    result = CallResult(
        call.tool,
        Content(call.result),
        Content(call.arguments),
        call.vouches,
        has_effect=not only_reads,
    )
    if not call.error:
        return [result]
    name = (
        f"a reviewer's note on `{call.tool}`" if call.overruled else f"the error of `{call.tool}`"
    )
    error = Hearsay(name, Content(call.error))
    return [error, result] if call.may_have_acted else [error]


def _of_decision(signoff: Signoff, value: Json) -> list[Source]:
    found: list[Source] = []
    if signoff.is_edit:
        found.append(Edit(f"an edit by {signoff.by}", Content(value), Content(signoff.before)))
    approved = [target.value for target in targets_in(value, signoff.targets)]
    return [*found, Values(f"a call that {signoff.by} approved", Content(approved))]


def _of_input(entry: Entry) -> list[Source]:
    """The sources in a run's input. A transcript is left out: it has an assistant's words too."""
    given = entry.output
    if isinstance(given, dict):
        given = {name: value for name, value in given.items() if name != CONVERSATION}
    if entry.inherits:
        return [Hearsay("the input that this run was given by its parent", Content(given))]
    said = []
    for record in entry.messages:
        if record.role == "user":
            said += [pick(given, path) for path in record.paths]
    return [TrustedText(MESSAGE, Content(said)), TrustedText("the run's input", Content(given))]
