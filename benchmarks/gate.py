"""The gate on Banking77 (Casanueva et al. 2020): `python -m benchmarks.gate TRAIN_CSV`."""

import asyncio
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from temporalio import workflow

from activities.support import Handovers, Shop
from batonpass import Application, Classify, Mailer, Pipeline, Route, Settings
from batonpass.gate import history
from batonpass.gate.precedents import Precedents, classify
from batonpass.gate.replay import replay, seeded
from batonpass.gate.statistics import Gate
from batonpass.machine.compile.steps import described
from batonpass.memory.embedding import Embedder
from batonpass.runtime.activities.gating import gate_version
from batonpass.telemetry import logs
from batonpass.testing import ScriptedModel, harness
from benchmarks.figures import timed
from workflows.support import Support

WARM, LIVE = 5000, 300


class Data:
    def __init__(self, path):
        self.rows, self.embedder = history.read_history(path.read_bytes()), Embedder(Settings().embedding_model)
        self.labels = sorted({label for _, label in self.rows})
        self.vectors = asyncio.run(self.embedder.embed([text for text, _ in self.rows]))
        self.names = asyncio.run(self.embedder.embed([words for _, words in described(self.labels)]))

    def shuffled(self, seed):
        return np.random.default_rng(seed).permutation(len(self.rows))

    def play(self, order, seed, answers=None):
        """Returns the replay, and which rows passed and which were wrong."""
        rows = [
            (self.rows[at][0], self.rows[given][1])
            for at, given in zip(order, order if answers is None else answers, strict=True)
        ]
        played = replay(rows, self.vectors[order], self.labels, self.names, Gate(max_error=0.05, seed=seeded(seed)))
        wrong = np.array([label for _, label in rows]) != np.array(played.predicted)
        return played, np.array([not case.reviewed for case in played.cases]), wrong

    def at_threshold(self, order, margin):
        """The same classifier behind a hand-set threshold, with no audits."""
        precedents, errors = Precedents(), []
        for at in order:
            vote = classify(self.vectors[at], precedents, self.labels, self.names)
            if vote.signals["margin"] >= margin:
                errors.append(vote.label != self.rows[at][1])
            else:
                precedents.add(self.vectors[at], self.rows[at][1])
        return len(errors) / len(order), np.mean(errors or [0])


def seeds(data):
    figures = []
    for seed in range(20):
        played, passed, wrong = data.play(data.shuffled(seed), seed)
        figures.append((passed.mean(), passed[-3000:].mean(), wrong[passed].mean()))
        print(
            f"seed {seed}: passed, of the last 3,000, error", np.round(figures[-1], 3), played.alarms or "", flush=True
        )
    for name, column in zip(("passed", "of the last 3,000", "error"), np.array(figures).T, strict=True):
        print(f"{name}: mean {column.mean():.1%}, from {column.min():.1%} to {column.max():.1%}")
    print(f"within 5%: {sum(error <= 0.05 for *_, error in figures)} of 20")


def thresholds(data):
    for margin in (0.7, 0.3, 0.25, 0.2, 0.15):
        print(
            "fixed at {}: {:.1%} pass at {:.1%} error".format(margin, *data.at_threshold(data.shuffled(0), margin)),
            flush=True,
        )


def trouble(data):
    print(f"scrambled labels: {data.play(data.shuffled(0), 0, answers=data.shuffled(1))[1].sum()} passed", flush=True)
    order, late = data.shuffled(0), set(data.labels[::4])
    is_late = np.array([data.rows[at][1] in late for at in order])
    early = np.flatnonzero(~is_late)[: len(order) // 2]
    rest = np.random.default_rng(0).permutation(np.delete(order, early))
    played, passed, wrong = data.play(np.concatenate([order[early], rest]), 0)
    alarm = next((number for number in played.alarms if number >= len(early)), len(order))
    print(
        f"{len(late)} labels first seen halfway: cautious after {alarm - len(early)} messages, of which "
        f"{(passed & wrong)[len(early) : alarm].sum()} passed wrongly; in all "
        f"{passed.mean():.1%} passed at {wrong[passed].mean():.1%} error",
        flush=True,
    )


async def live(data):
    triage = Classify(
        data.labels, sees=["input.message"], then=Route("label", request_refund="order", otherwise="answer")
    )
    machine = replace(Support.machine, states={**Support.machine.states, "triage": triage})
    members = {"machine": machine, "__module__": __name__}
    globals()["Banking"] = banking = workflow.defn(name="support")(type("Banking", (Pipeline,), members))
    order = data.shuffled(0)[: WARM + LIVE]
    whole, warm = data.play(order, 0)[0], data.play(order[:WARM], 0)[0]
    application = Application(
        [banking], activities=lambda memory, settings: [Shop(settings.home, Mailer(memory)), Handovers(memory)]
    )
    model = ScriptedModel(preferences={"preferences": []}, answer={"text": "", "next": "close"})
    async with harness(application, model) as test:
        version = gate_version(banking.machine.plan.steps["triage"], None, data.embedder.name)
        rows = [data.rows[at] for at in order]
        await test.database.write(
            history.adopt, "support.triage", version, warm, rows[:WARM], data.vectors[order], data.embedder.name
        )
        same = 0
        for number, (text, label) in enumerate(rows[WARM:], WARM):
            review = await test.review(run := await test.start("support", {"user": f"u{number}", "message": text}))
            if reviewed := review.state == "triage":
                decision = {"id": review.id, "decision": "edit", "output": {"label": label}, "by": "benchmark"}
                await test.temporal.get_workflow_handle(run).signal("review", decision)
                await test.settle(run)
            same += reviewed == whole.cases[number].reviewed
        print(f"live on Temporal: {same} of {LIVE} gated as in the replay")

        async def decide(at):
            cases = test.plugin.services.decided_cases
            statistics, known = await cases.current("support.triage", version, classifies=True)
            Gate.model_validate(statistics).place(
                classify(data.vectors[at], known, data.labels, data.names).signals, ""
            )

        print("a decision, beyond embedding:", await timed(partial(decide, at) for at in order[:300]))


if __name__ == "__main__":
    logs.configure("error")
    loaded = Data(Path(sys.argv[1]))
    asyncio.run(live(loaded))
    for part in (trouble, seeds, thresholds):
        part(loaded)
