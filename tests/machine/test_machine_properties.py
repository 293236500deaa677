"""Any order of results, signals and timeouts leaves the machine in a legal state."""

import json
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

from hypothesis import given, settings, strategies as st

from batonpass import (
    END,
    Agent,
    Budget,
    Default,
    Loop,
    Machine,
    Message,
    Parallel,
    RefusedError,
    Review,
    Route,
    Task,
    Tool,
    Wait,
)
from batonpass.machine.engine import results, reviews, signals, timers, transitions, views
from batonpass.machine.engine.run import Run
from batonpass.protocol.checkpoint import Checkpoint, Unread
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.outcomes import Asks, Calls, Failed, Invalid, Items, Produced, ToolCallRecord, Usage
from tests.support.pipelines import OK, Answer, Ask

HOUR = timedelta(hours=1)
VOUCHED = {("output", "approve"), ("output", "edit"), ("failure", "edit")}


def act() -> Answer: ...


GATE = Review(below=0.5, remind=HOUR, escalate=2 * HOUR, escalate_to="chief", deadline=3 * HOUR)
PLAN = Machine(
    input=Ask,
    budget=Budget(steps=6, tokens=50),
    states={
        "plan": Agent(
            "Go.",
            output=Answer,
            tools=[Tool(act, approve=Review(deadline=HOUR))],
            review=GATE,
            on_failure="ask",
            then="both",
        ),
        "both": Parallel(
            {
                "left": Agent("Go.", output=Answer, review=Review(rejected="plan"), on_failure=Default(OK)),
                "right": Task(
                    act,
                    approve=Review(deadline=HOUR, on_deadline="reject"),
                    review=Review(deadline=HOUR),
                    on_failure="wait",
                ),
            },
            then="many",
        ),
        "many": Parallel({"one": Task(act, on_failure="skip")}, each="input.items", limit=2, then="wait"),
        "wait": Wait(Message, timeout=HOUR, on_timeout=Loop("plan", times=1, otherwise=END), then="judge"),
        "judge": Agent(
            "Go.", output=Answer, then=Route("text", again=Loop("plan", times=1, otherwise=END), otherwise=END)
        ),
    },
).plan


class World:
    """Stands where the workflow does, and lets a test choose what happens next."""

    def __init__(self):
        self.now = 0.0
        checkpoint = Checkpoint(format=FORMAT, key="key", pipeline="example", user="ada", began=0, input={})
        self.run = Run(PLAN, checkpoint, lambda: self.now, lambda: 0)
        self.working, self.log = set(), []
        transitions.enter(self.run, PLAN.start)
        self.tick()

    def tick(self):
        run = self.run
        timers.fire_due(run, self.now)
        self.working |= {visit.id for visit in timers.ready(run, self.working)}
        self.working &= run.checkpoint.active.keys()
        self.log += [
            SimpleNamespace(id=c.id, state=c.state, kind=c.event.kind, details=c.event.details()) for c in run.changes
        ]
        run.changes = []
        # Every step also crosses a continue-as-new.
        restored = Checkpoint.model_validate(json.loads(json.dumps(run.checkpoint.data(), sort_keys=True)))
        assert restored == run.checkpoint
        run.checkpoint = restored

    def outcomes(self, visit):
        step, good = self.run.step(visit), Produced(kind="output", output=OK, confidence=1, usage=Usage(input_tokens=5))
        if visit.phase == "split":
            return [Items(kind="items", items=["a"] * size) for size in (3, 0)]
        if visit.phase == "accept":
            return [good, good, Invalid(kind="invalid", reason="changed")]
        if step.approve and not visit.call.approved:
            good = Asks(kind="asks", about="action", arguments={}, reason="approve")
        found = [good] * 5 + [
            Failed(kind="failed", cause="x", message="x", retry=retry, after=5, can_fall_back=spare, in_doubt=spare)
            for retry, spare in (("attempt", False), ("wait", False), ("never", False), ("never", True))
        ]
        if step.kind != "agent":
            return [*found, Asks(kind="asks", about="effect", arguments={}, reason="unknown")]
        found += [Produced(kind="output", output=OK, route="again" if step.name == "judge" else None)]
        found += [Invalid(kind="invalid", reason="garbage")]
        calls = [ToolCallRecord(id=str(number), tool="act", arguments={}, digest=str(number)) for number in range(2)]
        return found + [Calls(kind="calls", calls=calls)] * (3 if step.name == "plan" else 0)

    def finish(self, which, how):
        if self.working:
            visit = self.run.checkpoint.active[sorted(self.working)[which % len(self.working)]]
            self.working.remove(visit.id)
            results.settle(self.run, visit, (options := self.outcomes(visit))[how % len(options)])

    def decide(self, which, how):
        ids = [change.details["review"] for change in self.log if change.kind == "review_opened"]
        id = [*reversed(ids), None][which % (len(ids) + 1)]
        verdict = ("approve", "edit", "reject")[how % 3]
        decision = reviews.Decision(decision=verdict, by="sam", note="no", output=OK if verdict == "edit" else None)
        edit = Produced(kind="output", output=OK) if verdict == "edit" else None
        reviews.decide(self.run, reviews.addressed(self.run, id), decision, edit)

    def message(self, which, _):
        signals.receive(self.run, which, Unread(value=OK, fits=["wait"]))

    def wait(self, _, how):
        self.now += (10, 4000, 20_000)[how % 3]

    def retry(self, *_):
        signals.retry(self.run)

    def stop(self, which, how):
        if (which, how) == (3, 3):
            transitions.end(self.run, "cancelled")
        elif (which, how) == (2, 2):
            signals.discard(self.run)

    def check(self):
        run, kinds = self.run, [change.kind for change in self.log]
        assert bool(run.checkpoint.active) != bool(run.checkpoint.ending)
        assert kinds.count("ended") == bool(run.checkpoint.ending)
        assert "ended" not in kinds[:-1]
        assert sum(visit.parent is None for visit in run.visits()) <= 1
        for visit in run.visits():
            assert (visit.phase == "join") == bool(run.children(visit))
            assert (visit.phase == "review") == bool(visit.review)
            assert (visit.phase == "parked") == bool(visit.attempt.failure)
            is_idle = visit.phase in timers.BUSY and visit.id not in self.working and visit.attempt.due is None
            assert not is_idle or (visit.state == "one" and len(run.parent(visit).fan_out.working) == 2)
        assert sum(run.checkpoint.active[id].state == "one" for id in self.working) <= 2
        opened = [change.details["review"] for change in self.log if change.kind == "review_opened"]
        closed = [change.details["review"] for change in self.log if change.kind in ("decided", "review_closed")]
        assert sorted(opened) == sorted(closed + [review["id"] for review in views.status(run)["reviews"]])
        committed = [change.details["visit"] for change in self.log if change.kind == "committed"]
        assert len(set(committed)) == len(committed)
        assert len({change.id for change in self.log}) == len(self.log)
        assert not any(c.details.get("timed_out") and c.details["decision"] == "approve" for c in self.log)
        self.check_rejections()

    def check_rejections(self):
        """After a rejected output, its state commits nothing that a person has not approved or written."""
        asked, rejected = {}, set()
        for change in self.log:
            said = change.details
            if change.kind == "review_opened":
                asked[said["review"]] = said["about"]
            elif change.kind == "decided" and said["decision"] == "reject" and asked[said["review"]] == "output":
                rejected.add(change.state)
            elif change.kind == "decided" and (asked[said["review"]], said["decision"]) in VOUCHED:
                rejected.discard(change.state)
            elif change.kind == "committed" and not said.get("stand_in"):
                assert change.state not in rejected


HAPPENINGS = ["finish"] * 6 + ["decide", "decide", "message", "wait", "retry", "stop"]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(HAPPENINGS), st.integers(0, 3), st.integers(0, 13)), min_size=20, max_size=80)
)
def test_any_order_is_legal_and_can_still_be_finished(happenings):
    world = World()
    for name, which, how in happenings:
        with suppress(RefusedError):
            getattr(world, name)(which, how)
        world.tick()
        world.check()
    for _ in range(200):
        if world.run.checkpoint.ending:
            return
        for visit in world.run.visits("review")[:1]:
            reviews.decide(world.run, visit, reviews.Decision(decision="approve", by="sam"))
        with suppress(RefusedError):
            world.retry()
        world.finish(0, 0)
        world.wait(0, 0)
        if world.run.status == "waiting":
            world.wait(0, 1)
        world.tick()
        world.check()
    raise AssertionError(f"the run did not end: {views.status(world.run)}")


def test_work_redone_beside_a_new_signal_has_the_same_event_ids():
    first, redone = World(), World()
    redone.message(0, 0)
    for world in (first, redone):
        world.finish(0, 0)
        world.tick()
    assert [change.id for change in first.log] == [change.id for change in redone.log if change.kind != "message"]
