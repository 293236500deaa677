"""What differs between formats.

An execution keeps the format that it began with, so that its history replays.
"""

from dataclasses import dataclass, replace

FORMAT = 3


@dataclass(frozen=True)
class Format:
    """How an execution behaves. With every field false, this is format 1, of release 0.1.0."""

    # A valid message needs no activity to become a Wait's output.
    accepts_messages_at_once: bool = False
    # A refused message or decision is logged, however many came before it.
    logs_every_refusal: bool = False
    recalls_decisions: bool = False  # The workflow asks SQL for decisions that Temporal has lost.
    bounds_payloads: bool = False  # See `runtime.workflow.sizes`.
    orders_local_activities: bool = False  # See `runtime.workflow.local`.
    waits_out_old_workers: bool = False  # A job that a worker cannot read is offered again.
    # A parent workflow gets the output itself, since it cannot open a reference.
    returns_whole_output: bool = False
    patches_checkpoints: bool = False  # See `store.checkpoints`.

    nests_visits: bool = False  # See `protocol.visits`.
    # The run counts its stored events, and so notices a database that was restored.
    counts_stored_events: bool = False
    orders_arrivals: bool = False  # See `runtime.workflow.arrivals`.
    # The run commits at once after a reset, even if nothing else has changed.
    commits_after_reset: bool = False
    # Visits have serials, so that effects are known by what they do. See `store.calls`.
    numbers_visits: bool = False
    waits_for_carriers: bool = False  # The run is told when a carrier has ended, and need not poll.
    frees_slots: bool = False  # See `machine.engine.slots`.
    passes_stragglers: bool = False  # See `runtime.workflow.continuing`.
    takes_stored_messages: bool = False  # A client sends a large message by reference.
    # The run records what is said as it is said. See `protocol.threads`.
    keeps_threads: bool = False
    # The usage of learning is kept apart, so that a replay, which learns nothing, can compare
    # costs.
    counts_learning_apart: bool = False
    # Refusals are logged even once the store has turned out to have the run's ending.
    logs_late_refusals: bool = False
    # No worker that the run can meet would refuse the signal to upgrade.
    knows_upgrades: bool = False
    keeps_spans: bool = False  # See `machine.engine.spans`.
    # A commit goes in the next job, where it can. See `runtime.workflow.recorder`.
    encloses_commits: bool = False
    # The workflow checks a short text itself, with no activity.
    checks_plain_messages: bool = False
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
    """The format of a number. One above today's reads as today's.

    So a newer release's runs can still be listed.
    """
    return _FORMATS[min(number, FORMAT)]
