"""What differs between formats.

An execution keeps the format that it began with, so that its history replays.
"""

from dataclasses import dataclass, replace

FORMAT = 3


@dataclass(frozen=True)
class Format:
    """With every field false, this is format 1, which release 0.1.0 recorded."""

    # A valid message needs no activity to become a Wait's output.
    accepts_messages_at_once: bool = False
    logs_every_refusal: bool = False  # Of a message or a decision, however many came before it.
    recalls_decisions: bool = False  # It asks SQL for decisions that Temporal has lost.
    bounds_payloads: bool = False  # See `runtime.workflow.sizes`.
    orders_local_activities: bool = False  # See `runtime.workflow.local`.
    waits_out_old_workers: bool = False  # A job that a worker cannot read is offered again.
    returns_whole_output: bool = False  # To a parent workflow, which cannot open a reference.
    patches_checkpoints: bool = False  # See `store.checkpoints`.

    nests_visits: bool = False  # See `protocol.visits`.
    counts_stored_events: bool = False  # By which it notices a database that was restored.
    orders_arrivals: bool = False  # See `runtime.workflow.arrivals`.
    commits_after_reset: bool = False  # At once, even if nothing else has changed.
    numbers_visits: bool = False  # So that effects are known by what they do. See `store.calls`.
    waits_for_carriers: bool = False  # It is told when one has ended, and need not poll.
    frees_slots: bool = False  # See `machine.engine.slots`.
    passes_stragglers: bool = False  # See `runtime.workflow.continuing`.
    takes_stored_messages: bool = False  # A client sends it a large message by reference.
    keeps_threads: bool = False  # It records what is said as it is said. See `protocol.threads`.
    # So that a replay, which learns nothing, can compare its cost.
    counts_learning_apart: bool = False
    logs_late_refusals: bool = False  # Even once the store has turned out to have its ending.
    knows_upgrades: bool = False  # No worker that it can meet would refuse the signal.
    keeps_spans: bool = False  # See `machine.engine.spans`.
    # In the next job, where it can. See `runtime.workflow.recorder`.
    encloses_commits: bool = False
    checks_plain_messages: bool = False  # Itself, with no activity.
    keeps_its_timer: bool = False  # See `runtime.workflow.alarm`.


_FORMAT_1 = Format()
_FORMAT_2 = replace(
    _FORMAT_1,
    accepts_messages_at_once=True,
    logs_every_refusal=True,
    recalls_decisions=True,
    bounds_payloads=True,
    orders_local_activities=True,
    waits_out_old_workers=True,
    returns_whole_output=True,
    patches_checkpoints=True,
)
_FORMAT_3 = replace(
    _FORMAT_2,
    nests_visits=True,
    counts_stored_events=True,
    orders_arrivals=True,
    commits_after_reset=True,
    numbers_visits=True,
    waits_for_carriers=True,
    frees_slots=True,
    passes_stragglers=True,
    takes_stored_messages=True,
    keeps_threads=True,
    counts_learning_apart=True,
    logs_late_refusals=True,
    knows_upgrades=True,
    keeps_spans=True,
    encloses_commits=True,
    checks_plain_messages=True,
    keeps_its_timer=True,
)
_FORMATS = {1: _FORMAT_1, 2: _FORMAT_2, 3: _FORMAT_3}


def format_of(number: int) -> Format:
    """A number above today's reads as today's, so that a newer release's runs can still be listed."""
    return _FORMATS[min(number, FORMAT)]
