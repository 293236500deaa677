"""A minute of `benchmarks.simulation`. A failure prints the command that plays it again."""

from benchmarks.simulation.scenarios import generate
from benchmarks.simulation.trial import Report, play_all


async def test_generated_machines_keep_every_promise_whatever_happens_to_them(temporal, tmp_path):
    report = Report()
    await play_all(map(generate, range(1, 9)), temporal, report, at_once=4, home=tmp_path)
    assert report.failures == []
    assert report.landings >= report.scenarios == 8
