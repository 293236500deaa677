"""Recorded histories replay on today's engine, whatever has become of their pipelines."""

import pytest
from temporalio.client import WorkflowHistory
from temporalio.workflow import NondeterminismError

from batonpass.machine.engine import assignments
from tests.support.pipelines import replayer
from tests.support.record_histories import FOLDER


async def replay(path, home):
    history = WorkflowHistory.from_json(path.stem, path.read_text())
    return await replayer(["content", "support", "example"], home).replay_workflow(history)


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.json")), ids=lambda path: str(path.relative_to(FOLDER)))
async def test_a_recorded_history_replays(path, tmp_path):
    assert (await replay(path, tmp_path)).replay_failure is None


async def test_replay_notices_a_changed_engine(tmp_path, monkeypatch):
    monkeypatch.setitem(assignments._BY_KIND, "agent", "batonpass.renamed")
    with pytest.raises(NondeterminismError):
        await replay(FOLDER / "reviewed-1.json", tmp_path)
