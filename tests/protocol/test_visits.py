"""Formats 1 and 2 store a visit flat."""

from batonpass.protocol.checkpoint import Checkpoint

RUN = {"key": "key", "pipeline": "example", "user": "ada", "began": 0.0}
FLAT = {
    "pay#1": {"id": "pay#1", "state": "pay", "nonce": "n", "attempts": 2, "approved": True, "effect": "charge"},
    "ask#1": {"id": "ask#1", "state": "ask", "nonce": "m", "turns": 3, "lessons": [{"source": "input.text"}]},
    "all#1": {"id": "all#1", "state": "all", "nonce": "", "phase": "join", "items": [1], "results": [None]},
}


def test_a_flat_visit_is_read_into_its_parts_and_written_back_as_it_was():
    checkpoint = Checkpoint(format=2, active=FLAT, **RUN)
    pay, ask, every = checkpoint.active.values()
    assert (pay.attempt.retries, pay.call.approved, pay.call.inner, pay.serial) == (2, True, "charge", None)
    assert (ask.agent.turns, ask.learning.extractions[0].source, every.fan_out.items) == (3, "input.text", [1])
    assert checkpoint.data()["active"] == FLAT


def test_it_is_nested_once_its_run_has_moved_to_todays_format():
    checkpoint = Checkpoint(format=3, active=FLAT, **RUN)
    assert checkpoint.data()["active"]["pay#1"]["attempt"] == {"nonce": "n", "retries": 2}
    assert Checkpoint(**checkpoint.data()) == checkpoint
