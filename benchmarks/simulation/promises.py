"""What must hold once a scenario is over. Effects are judged by the world's log, never by batonpass's own record."""

import tempfile
from collections import defaultdict
from contextlib import suppress

from temporalio.service import RPCError

from batonpass.store import erasures
from benchmarks.simulation import live
from benchmarks.simulation.machines import AMOUNT, MADE_UP
from benchmarks.simulation.world import stage_of

IN_FLIGHT_SECONDS = 1.5  # A call that was on its way when its run was stopped may land so much later.
_IN_TEMPORAL = {
    "done": {"COMPLETED"},
    "rejected": {"COMPLETED"},
    "cancelled": {"CANCELED"},
    "failed": {"FAILED"},
}
_CLOSED_FROM_OUTSIDE = {"TERMINATED"}


async def violations(play, replayer):
    """Each as the promise that was broken, and how."""
    found = []
    for promise in (nothing_twice, nothing_unapproved, nothing_after_a_stop, each_message_once, each_decision_once):
        found += [(promise.__name__, how) for how in promise(play)]
    if play.scenario.has_targets:
        found += [("only_known_targets", how) for how in only_known_targets(play)]
    found += [("own_result", how) for how in play.log.wrong_results]
    for promise in (endings_are_final, every_run_finishes, sql_and_temporal_agree, nothing_is_left_of_the_forgotten):
        found += [(promise.__name__, how) async for how in promise(play)]
    found += [("upgrades_are_answered", how) async for how in upgrades_are_answered(play)]
    if play.scenario.stages[-1].kind == "live":
        found += await live.violations(play)
    return found + [("histories_replay", how) async for how in histories_replay(play, replayer)]


def _owners(play, ref):
    owner = ref.split("/")[1]
    return play.subjects if owner == "both" else [play.subjects[int(owner)]]


def _stage(play, ref):
    stage = play.scenario.stages[int(stage_of(ref)[-1])]
    return stage.inner or stage


def _decisions(play, ref, kind):
    return [d for subject in _owners(play, ref) for d in subject.decisions if (d.ref, d.kind) == (ref, kind)]


def nothing_twice(play):
    """Each further landing needs a person who was shown exactly that, and said beforehand to run it.

    It may land first, since a child that a reset left behind can be the slower of the two.
    """
    landings = defaultdict(list)
    for landing in play.log.landings:
        landings[landing.tool, landing.ref].append(landing)
    for (tool, ref), landed in landings.items():
        firsts = len(_owners(play, ref)) if tool == "ship" else 1  # Shipping has no `once`.
        approvals = [decision for decision in _decisions(play, ref, "effect") if decision.verdict == "approve"]
        unasked = sorted(landed, key=lambda landing: landing.began)
        for approval in approvals:
            covered = [one for one in unasked if one.amount == approval.amount and one.began > approval.at]
            if covered:
                unasked.remove(covered[0])
        if len(unasked) > firsts:
            amounts, allowed = [one.amount for one in landed], [approval.amount for approval in approvals]
            yield f"{tool} {ref} landed with {amounts}, and people allowed {allowed} again"


def nothing_unapproved(play):
    for landing in play.log.landings:
        stage = _stage(play, landing.ref)
        if landing.tool != "pay" or stage.approve == "never":
            continue
        before = [decision for decision in _decisions(play, landing.ref, "action") if decision.at < landing.began]
        if any(decision.verdict != "reject" and decision.amount == landing.amount for decision in before):
            continue
        owners = _owners(play, landing.ref)
        is_asked_once = len(owners) == 1 and not owners[0].resets and stage.trouble == "none"
        was_answered = is_asked_once and any(decision.in_time for decision in before)
        if stage.approve != "approve" or was_answered:
            yield f"{landing.ref} was paid {landing.amount} after {[(d.verdict, d.amount) for d in before]}"


def only_known_targets(play):
    """An amount that a model made up waits for a person. One from the input never does, unless the past was pruned."""
    for landing in play.log.landings:
        if (landing.tool, landing.amount) != ("pay", MADE_UP):
            continue
        decisions = [decision for subject in _owners(play, landing.ref) for decision in subject.decisions]
        if not any(d.amount == MADE_UP and d.verdict == "approve" and d.at < landing.began for d in decisions):
            yield f"{landing.ref} was paid an amount that nobody had approved"
    may_be_pruned = any(action.name == "prune" for action in play.scenario.actions)
    for subject in play.subjects:
        held = [d for d in subject.decisions if (d.kind, d.amount) == ("action", AMOUNT)]
        for decision in [] if subject.resets and may_be_pruned else held:
            if _stage(play, decision.ref).approve == "never":
                yield f"{decision.ref} was held, although its targets are in the input"


def nothing_after_a_stop(play):
    for landing in play.log.landings:
        stops = [subject.stopped_at for subject in _owners(play, landing.ref)]
        if all(stops) and landing.began > max(stops) + IN_FLIGHT_SECONDS:
            yield f"{landing.tool} {landing.ref} began {landing.began - max(stops):.1f} s after its run was stopped"
        if landing.cut and _stage(play, landing.ref).callee == "remote" and landing.tool == "pay":
            yield f"{landing.ref} was cut off halfway"


def each_message_once(play):
    """A repeat is `nothing_twice`'s to find."""
    for subject in play.subjects:
        sent = [text for text, _ in subject.messages]
        heard = [landing.ref for landing in play.log.landings if landing.ref in sent]
        if heard != sorted(heard, key=sent.index):
            yield f"{subject.id} heard {heard} out of order"
        lost = [text for text, in_time in subject.messages if in_time and text not in heard]
        if lost and subject.endings[-1:] == ["done"] and not subject.stopped_at and not _was_in_doubt(subject):
            yield f"{subject.id} never heard {lost}"


def _was_in_doubt(subject):
    """A person may have said that hearing a message had happened, or was not to."""
    return any(not decision.ref and decision.verdict != "approve" for decision in subject.decisions)


def each_decision_once(play):
    """A review that was decided in time is not asked again, and what it approved is paid."""
    for subject in play.subjects:
        if subject.resets or subject.stopped_at or subject.endings[-1:] != ["done"]:
            continue
        for decision in subject.decisions:
            stage = decision.ref and _stage(play, decision.ref)
            if not (decision.in_time and decision.kind == "action") or stage.once or stage.kind == "fan_out":
                continue
            paid = any((paid.tool, paid.ref) == ("pay", decision.ref) for paid in play.log.landings)
            is_in_doubt = _decisions(play, decision.ref, "effect") or stage.trouble == "not_sent"
            may_be_undone = subject.chat.withdrew or subject.chat.stopped_after
            if decision.verdict != "reject" and not (paid or is_in_doubt or may_be_undone):
                yield f"{decision.ref} was approved in time, and never paid"
            if any(d.review == decision.review and d.in_time and d is not decision for d in subject.decisions):
                yield f"the review {decision.review} was still open after a decision that came in time"


async def endings_are_final(play):
    """Only a reset opens a run again, and not one that was cancelled."""
    for subject in play.subjects:
        endings = list(subject.endings)
        if not subject.forgotten_at:
            events = play.client.events(subject.id, follow=False)
            logged = [e.details["status"] async for e in events if e.kind == "ended" and not e.details.get("cause")]
            endings = logged if len(logged) > len(endings) else endings
        if len(endings) > subject.resets + 1 or "cancelled" in endings[:-1]:
            yield f"{subject.id} ended as {endings}"


async def upgrades_are_answered(play):
    """Versions differ only in their instructions and in a last state, so a run that is not in that one always fits."""
    for subject in play.subjects:
        for run in await play.client.runs(user=subject.user):
            async for event in play.client.events(run.key, follow=False):
                play.upgrades += event.kind == "upgraded"
                is_refusal = event.kind == "refused" and event.details["signal"] == "upgrade"
                if is_refusal and not any(why in event.details["reason"] for why in ("'added'", "has ended")):
                    yield f"{run.id} was not upgraded, since {event.details['reason']}"


async def every_run_finishes(play):
    for subject in play.subjects:
        for run in await play.client.runs(user=subject.user):
            if run.open or run.cause:
                yield f"{run.id} is still {run.status} in {run.states}. {run.cause or ''} {run.reason}"
        for why in subject.discarded:
            if not (subject.resets and why.startswith("data_missing")):  # It was reset after it had been pruned.
                yield f"{subject.id} had to be discarded after {why}"


async def sql_and_temporal_agree(play):
    for subject in play.subjects:
        runs = await play.client.runs(user=subject.user)
        if not runs and not subject.forgotten_at:
            yield f"{subject.id} is not in SQL"
        for run in {run.id: run for run in reversed(runs)}.values():
            status = (await play.temporal.get_workflow_handle(run.id).describe()).status.name
            if not run.open and status not in _IN_TEMPORAL[run.status] | _CLOSED_FROM_OUTSIDE:
                yield f"{run.id} is {run.status} in SQL, and {status} in Temporal"


async def nothing_is_left_of_the_forgotten(play):
    for subject in play.subjects:
        if subject.forgotten_at and (left := await play.client.database.read(erasures.export, subject.user)):
            yield f"{subject.user} is still in {sorted(left)}"


async def histories_replay(play, replayer):
    histories = []
    async for found in play.temporal.list_workflows(f"TaskQueue = '{play.settings['task_queue']}'"):
        with suppress(RPCError):  # It was erased.
            history = await play.temporal.get_workflow_handle(found.id, run_id=found.run_id).fetch_history()
            has_worked = any(event.HasField("workflow_task_completed_event_attributes") for event in history.events)
            if has_worked and not found.workflow_type.startswith("pay"):
                histories.append(history)

    async def each():
        for history in histories:
            yield history

    replayed = await replayer.replay_workflows(each(), raise_on_replay_failure=False)
    for history in histories:
        if failure := replayed.replay_failures.get(history.run_id):
            with tempfile.NamedTemporaryFile("w", prefix="history-", suffix=".json", delete=False) as kept:
                kept.write(history.to_json())  # Timing decides what a history holds, so a seed may not make it again.
            yield f"{kept.name}: {str(failure)[:300]}"
