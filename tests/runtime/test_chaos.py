from benchmarks.chaos.__main__ import chaos


async def test_a_short_chaos_run_loses_strands_and_doubles_nothing():
    report = await chaos(runs=20, seed=1, rounds=1)
    assert report.passed, report
    assert report.faults["write lands, caller times out"]
    assert report.faults["kill worker"]
