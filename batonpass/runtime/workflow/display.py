"""What a run shows in the Temporal UI: its search attributes, and Markdown that says what it is
waiting for.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from batonpass.machine.engine import views
from batonpass.machine.engine.inline import calls_in
from batonpass.machine.engine.run import Run
from batonpass.protocol.commits import Commit
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, as_shown, is_ref
from batonpass.protocol.visits import Question

USER = SearchAttributeKey.for_keyword("BatonUser")
STATUS = SearchAttributeKey.for_keyword("BatonStatus")
STATES = SearchAttributeKey.for_keyword_list("BatonStates")

CHOICES: dict[Question, tuple[str, str]] = {
    "output": ("Approve this output", "`edit` with a whole new `output`"),
    "action": (
        "Approve running it with these arguments",
        "`edit` with other arguments as `output`",
    ),
    "effect": (
        "Run it now, with these arguments",
        "if it has happened, `edit` with its result as `output`",
    ),
    "failure": ("Try it again", "`edit` with an `output` of your own"),
}
_HEADLINES = {
    "committed": "save",
    "learned": "save what was learned by",
    "review_opened": "ask for review of",
    "parked": "park",
}
_SHOWN_REVIEWS = 5
_WIDTH = 56  # What fits the UI's panel.


def waiting_states(run: Run) -> list[str]:
    return list(
        dict.fromkeys(visit.state for visit in run.visits("review", "wait", "parked", "child"))
    )[:10]


def shortened(text: str, limit: int) -> str:
    """Temporal's limits are in bytes of escaped JSON, where one emoji takes twelve."""
    while len(json.dumps(text)) > limit:
        text = text[:-2] + "…"
    return text


def index(run: Run) -> None:
    states = waiting_states(run)
    workflow.upsert_search_attributes(
        [
            USER.value_set(shortened(run.checkpoint.user, 2000))
            if run.checkpoint.user
            else USER.value_unset(),
            STATUS.value_set(run.status),
            STATES.value_set(states) if states else STATES.value_unset(),
        ]
    )


def timer_label(run: Run) -> str:
    if run.hold:
        return "with staff (see User Metadata)"
    about = {
        "review": "waiting for review (see User Metadata)",
        "parked": "parked (see User Metadata)",
    }
    return (
        f"{', '.join(waiting_states(run) or run.states)[:120]}: {about.get(run.status, 'waiting')}"
    )


def commit_label(plan: Plan, commit: Commit) -> str:
    if called := Counter(calls_in(plan, commit.changes)):
        names = [
            name if times == 1 else f"{name} ({times} times)" for name, times in called.items()
        ]
        return shortened(f"save calls to {', '.join(names)}", 200)
    for change in commit.changes:
        if change.event.kind == "decided":
            return (
                f"{change.state}: {change.event.decision} by {shortened(change.event.by[:40], 200)}"
            )
        if change.event.kind in _HEADLINES:
            return f"{_HEADLINES[change.event.kind]} {change.state}"
    return "save"


def details(run: Run, workflow_id: str, cli_flags: list[str], local_calls: Collection[str]) -> str:
    def signal(name: str, payload: Json = None) -> str:
        words = [
            "temporal workflow signal",
            *cli_flags,
            f"--workflow-id {shlex.quote(workflow_id)}",
            f"--name {name}",
        ]
        words += [f"--input {shlex.quote(json.dumps(payload, indent=2))}"] if payload else []
        return _block(" \\\n  ".join(words))

    parts = []
    status = views.status(run)
    thread = status.get("thread", {})
    if thread.get("recent"):
        said = [f"{line['author']}: {line['text']}" for line in thread["recent"]]
        parts += ["### The latest messages", _value("\n\n".join(said))]
    if unread := status.get("unread"):
        parts += ["### Unread messages", *map(_value, unread[-_SHOWN_REVIEWS:])]
    for review in status["reviews"][:_SHOWN_REVIEWS]:
        if review["kind"] == "thread":
            parts += ["### Staff hold the thread", _value(_reason(review))]
            parts += ["**Answer:**", signal("say", {"text": "...", "by": "YOUR NAME"})]
            parts += ["**Hand it back:**", signal("hand_back", {"by": "YOUR NAME"})]
            continue
        approve, edit = CHOICES[review["kind"]]
        parts += [
            f"### `{review['state']}` is waiting for review",
            _value(_reason(review)),
            _value(review["output"]),
            f"**{approve}:**",
            signal("review", {"id": review["id"], "decision": "approve", "by": "YOUR NAME"}),
            f"Or decide `reject` with a `note`, or {edit}.",
        ]
    if (more := len(status["reviews"]) - _SHOWN_REVIEWS) > 0:
        parts.append(f"The `status` query lists {more} more.")
    for wait in status["waiting"]:
        shape = run.plan.steps[wait["state"]].output
        parts += [
            f"### `{wait['state']}` is waiting for a {'message' if shape else 'timer'}",
            _value(wait["shows"]),
        ]
        if shape:
            parts.append(signal("message", views.blank_message(shape)))
    for parked in status["parked"][:_SHOWN_REVIEWS]:
        parts += [
            f"### `{parked['state']}` is parked",
            _value(f"{parked['cause']}: {parked['message']}"),
        ]
        parts += ["**When that is mended, resume it:**", signal("retry")]
    for id, standing in list(status.get("children", {}).items())[:_SHOWN_REVIEWS]:
        parts += [f"### A child run's status is `{standing}`", _block(id)]
    if not any(status.get(name) for name in ("reviews", "waiting", "parked", "children")):
        working = ", ".join(f"`{state}`" for state in run.states)
        parts.append(f"Working on {working}." if working else f"This run is {run.status}.")
    if local_calls:
        parts += ["### The latest calls to local tools", _block("\n".join(local_calls))]
    if status["refused"]:
        last = status["refused"][-1]
        parts += ["### The last signal refused", _value(f"{last['signal']}: {last['reason']}")]
    return "\n\n".join(filter(None, parts))


def _reason(review: dict[str, Json]) -> str:
    return f"{review['reason']}\nFor: {review['to']}" if review["to"] else str(review["reason"])


def _value(value: Json) -> str:
    if is_ref(value := as_shown(value)):
        return f"This is {value['bytes']:,} bytes, too large to show here. `batonpass reviews` prints it."
    return _block(views.as_text(value, width=_WIDTH)) if value else ""


def _block(text: str) -> str:
    """A fence longer than any run of backticks inside it, so that no text can become markup."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"
