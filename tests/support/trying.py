"""Replaying and evaluating what a harness has stored."""

from sqlalchemy import select

from batonpass import Application
from batonpass.insight.evaluation import collecting
from batonpass.insight.evaluation.evaluating import Evaluator
from batonpass.insight.rehearsal.stage import open_stage
from batonpass.insight.replay.replaying import Replay
from batonpass.insight.replay.report import ReplayReport
from batonpass.insight.replay.selection import Selection
from batonpass.store import tables

_OF_WORKERS = ("facts", "services", "slots", "spending", "runs")


def stage_for(test, subject, model, **options):
    application = subject if isinstance(subject, Application) else Application([subject])
    return open_stage(application, test.settings, "example", stand_in=model, **options)


async def replay(test, subject, model, *, repeat=1, max_cost=None, **selection):
    report = ReplayReport("example", repeat)
    async with stage_for(test, subject, model, max_cost=max_cost) as stage:
        await Replay(stage, Selection("example", **selection), report, lambda: None).run()
    return report


def found(report, kind="effects"):
    return [(finding.tool or finding.state, finding.was, finding.now) for finding in report.changes[kind]]


async def cases_of(stage):
    plan = stage.services.plans["example"]
    return await stage.services.database.read(collecting.collect, "example", plan, collecting.evaluable(plan), 100)


async def evaluate(stage, cases=None, **judges):
    cases = cases or await cases_of(stage)
    result = await Evaluator(stage, "example", **judges).evaluate(cases, None, lambda _: None)
    trials = {trial.id: trial for trial in result.trials}
    return [trials[case.id] for case in cases]


def contents(connection):
    """Of every table that a worker at rest leaves alone."""
    kept = [table for table in tables.metadata.sorted_tables if not table.name.endswith(_OF_WORKERS)]
    return {table.name: connection.execute(select(table)).all() for table in kept}
