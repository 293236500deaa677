"""Recorded histories replay on today's engine, whatever has become of their pipelines."""

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from batonpass import END, Agent, Application, Settings
from batonpass.protocol import jobs
from tests.support.pipelines import Answer, pipeline
from tests.support.record_histories import FOLDER

REWRITTEN = [
    pipeline({"other": Agent("New.", output=Answer, then=END)}, name=name) for name in ("content", "support", "example")
]


async def replay(path, home):
    replayer = Replayer(workflows=[], plugins=[Application(REWRITTEN).plugin(Settings(home=home))])
    return await replayer.replay_workflow(WorkflowHistory.from_json(path.stem, path.read_text()))


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.json")), ids=lambda path: str(path.relative_to(FOLDER)))
async def test_a_recorded_history_replays(path, tmp_path):
    assert (await replay(path, tmp_path)).replay_failure is None


async def test_replay_notices_a_changed_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "TURN", "batonpass.renamed")
    with pytest.raises(NondeterminismError):
        await replay(FOLDER / "reviewed-1.json", tmp_path)
