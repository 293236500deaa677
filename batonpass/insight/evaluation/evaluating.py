"""Giving each case a verdict, and all of them a score."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from batonpass.gate import precedents
from batonpass.insight.evaluation import paired
from batonpass.insight.evaluation.cases import Case, DecidedOutput, Written
from batonpass.insight.evaluation.comparing import Mismatch, mismatches
from batonpass.insight.evaluation.judging import Agreement, ProseJudge, Scorer, Verdict
from batonpass.insight.evaluation.paired import Paired
from batonpass.insight.evaluation.playing import Played, play_decided, play_written
from batonpass.insight.rehearsal.meter import AT_ONCE, SpentError
from batonpass.insight.rehearsal.player import Attempted
from batonpass.insight.rehearsal.stage import Stage
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.transcript import said_in
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, clip, encode, hide

Change: TypeAlias = Literal[
    "still right", "fixed", "right", "broken", "still wrong", "wrong", "unjudged"
]
RIGHT: tuple[Change, ...] = ("still right", "fixed", "right")
_TRIED = 20  # A judge is tried on this many accepted outputs, and as many others.
_SAID = 20  # How many of the latest messages a judge is shown.
_FOLDS = 10
_NO_JUDGE = "its prose has changed, and there is no --scorer or --judge"


@dataclass(frozen=True)
class Trial:
    id: str
    change: Change
    output: Json
    expected: Json
    problem: str | None
    run: str | None  # None for a case that was written.


@dataclass(frozen=True)
class Evaluation:
    score: float
    before: float  # The earlier score, in which a case with no verdict counts as right.
    usage: Usage
    trials: list[Trial]
    comparison: Paired | None
    stopped: str | None  # Why some cases were never answered.

    def passes(self, min_score: float | None) -> bool:
        """Whether the score reaches the minimum or, with none, the earlier score.

        With no minimum, no fix elsewhere makes up for a written case that fails.
        """
        if self.stopped or all(trial.change == "unjudged" for trial in self.trials):
            return False
        if min_score is not None:
            return self.score >= min_score
        written = [trial.change for trial in self.trials if trial.run is None]
        written_pass = all(change in (*RIGHT, "still wrong") for change in written)
        return self.score >= self.before and written_pass


def change_of(was_right: bool | None, is_right: bool | None) -> Change:
    if is_right is None:
        return "unjudged"
    if was_right is None:
        return "right" if is_right else "wrong"
    if is_right:
        return "still right" if was_right else "fixed"
    return "broken" if was_right else "still wrong"


@dataclass
class Evaluator:
    stage: Stage
    pipeline: str
    scorer: Scorer | None = None
    judge: ProseJudge | None = None
    _stopped: str | None = field(default=None, init=False)

    async def try_judge(self, cases: Sequence[Case]) -> Agreement:
        """Measures how often the judge agrees with reviewers.

        The judge is told neither their verdict nor their note. Of an edited output it sees the
        edit, as it will when it judges.
        """
        judge = self.judge
        assert judge is not None
        reviewed = [
            case for case in cases if isinstance(case, DecidedOutput) and case.source == "review"
        ]
        reviewed = [case for case in reviewed if self._step(case).kind == "agent"]
        accepted = [case for case in reviewed if not case.wrong][-_TRIED:]
        others = [case for case in reviewed if case.wrong][-_TRIED:]

        async def ask(case: DecidedOutput) -> tuple[bool, bool | None]:
            parts = self._context_for_judge(case)
            parts["Accepted answer"] = case.answer if case.wrong else None
            parts["Output"] = case.output
            try:
                verdict = await self._ask(judge, case, parts)
            except SpentError:
                return not case.wrong, None
            return not case.wrong, verdict.is_right

        return Agreement.of(await asyncio.gather(*map(ask, [*accepted, *others])))

    async def evaluate(
        self,
        cases: Sequence[Case],
        earlier: Mapping[str, bool | None] | None,
        progress: Callable[[float], object],
    ) -> Evaluation:
        """Tries each case, and compares the verdicts with earlier ones.

        `earlier` has another version's verdicts, by case. Without it, people's verdicts are used.
        """
        before = earlier
        if before is None:
            before = {case.id: not case.wrong for case in cases if isinstance(case, DecidedOutput)}
        labelled = await self._labelled(cases)
        trials: list[Trial] = []
        pairs: list[tuple[bool, bool]] = []
        semaphore = asyncio.Semaphore(AT_ONCE)

        async def attempt(case: Case) -> None:
            async with semaphore:
                played, verdict = await self._try(case, labelled.get(case.id))
            if played.failure and played.failure.is_the_providers:
                self._stopped = self._stopped or f"the model failed ({played.failure.cause})"
            mask = await self._mask(case)
            was_right = before.get(case.id)
            trial = Trial(
                id=case.id,
                change=change_of(was_right, verdict.is_right),
                output=mask.value(hide(played.output)),
                expected=mask.value(case.answer),
                problem=mask.value(verdict.reason),
                run=case.run if isinstance(case, DecidedOutput) else None,
            )
            trials.append(trial)
            if was_right is not None and verdict.is_right is not None:
                pairs.append((was_right, verdict.is_right))
            progress(len(trials) / len(cases))

        await asyncio.gather(*map(attempt, cases))
        return Evaluation(
            score=sum(trial.change in RIGHT for trial in trials) / len(cases),
            before=sum(before.get(case.id) is not False for case in cases) / len(cases),
            usage=self.stage.meter.usage,
            trials=sorted(trials, key=lambda trial: trial.id),
            comparison=paired.compare(pairs) if before else None,
            stopped=self._stopped,
        )

    async def _try(self, case: Case, played: Played | None) -> tuple[Played, Verdict]:
        try:
            if isinstance(case, Written):
                played = await play_written(self.stage, self.pipeline, case)
                return played, _verdict_on_failure(played) or await self._on_written(case, played)
            played = played or await play_decided(self.stage, self.pipeline, case)
            return played, _verdict_on_failure(played) or await self._on_decided(case, played)
        except SpentError as error:
            self._stopped = str(error)
            return played or Played(), Verdict(None, "the evaluation stopped first")

    def _step(self, case: DecidedOutput) -> Step:
        return self.stage.services.plans[self.pipeline].steps[case.state or ""]

    async def _mask(self, case: Case) -> Mask:
        profile = await self.stage.services.memory.profiles.of(case.user)
        return profile.mask()

    async def _ask(self, judge: ProseJudge, case: Case, parts: dict[str, Json]) -> Verdict:
        mask = await self._mask(case)
        return await judge.ask(mask.value(parts))

    async def _on_decided(self, case: DecidedOutput, played: Played) -> Verdict:
        step = self._step(case)
        output = hide(played.output)
        if played.unfinished:
            return Verdict(None, played.unfinished)
        other_effects = _other_effects(self.stage, self.pipeline, case, played)
        if other_effects and not case.wrong:
            return Verdict(False, other_effects)
        matters = step.review.matters if step.review else []
        schema = self.stage.services.code.schema(step.output) if step.output else {}
        acts_as_rejected = case.wrong and not other_effects
        if acts_as_rejected and not mismatches(output, case.output, matters, schema):
            return Verdict(False, "it gives the answer that was turned down")
        parts = self._context_for_judge(case) | {
            "Accepted answer": case.answer,
            "Rejected answer": case.output if case.wrong else None,
            "Note on that": case.note,
            "How it acts now": other_effects,
            "Output": output,
        }
        if case.answer is not None:
            found = mismatches(output, case.answer, matters, schema)
            return await self._against_answer(case, found, parts)
        if self.judge and step.kind == "agent":
            return await self._ask(self.judge, case, parts)
        return Verdict(
            None,
            "it differs from a rejected answer, and only a --judge can say whether it is right",
        )

    async def _on_written(self, case: Written, played: Played) -> Verdict:
        made = [call for call in played.calls if call.goes_ahead]
        for pattern in case.must_not_call:
            if call := next(filter(pattern.matches, made), None):
                return Verdict(False, f"it calls {_call_text(call)}")
        missing = [pattern for pattern in case.must_call if not any(map(pattern.matches, made))]
        expects_output = case.rubric or case.answer is not None
        needs_the_end = missing or case.must_not_call or expects_output
        if played.unfinished and needs_the_end:
            return Verdict(None, played.unfinished)
        if missing:
            return Verdict(False, f"it does not call {missing[0]}")
        calls = [{call.tool: hide(call.arguments)} for call in made]
        parts = {
            "What happened": played.shown,
            "Calls": calls,
            "Accepted answer": case.answer,
            "Rubric": case.rubric,
            "Output": played.output,
        }
        verdict = Verdict(True)
        if case.answer is not None:
            matters = list(case.answer) if isinstance(case.answer, dict) else []
            schemas = [step.output.json_schema for step in self._steps if step.output]
            found = mismatches(played.output, case.answer, matters, schemas)
            verdict = await self._against_answer(case, found, parts)
        if not (verdict.is_right and case.rubric):
            return verdict
        if self.judge is None:
            return Verdict(None, "it has a rubric, and there is no --judge")
        return await self._ask(self.judge, case, parts)

    @property
    def _steps(self) -> list[Step]:
        return list(self.stage.services.plans[self.pipeline].steps.values())

    async def _against_answer(
        self, case: Case, found: list[Mismatch], parts: dict[str, Json]
    ) -> Verdict:
        for mismatch in found:
            if not mismatch.is_prose:
                return Verdict(False, f"`{mismatch.field}` differs")
        if not found:
            return Verdict(True)
        if self.scorer:
            return await self.scorer.score(found)
        if self.judge:
            return await self._ask(self.judge, case, parts)
        return Verdict(None, _NO_JUDGE)

    def _context_for_judge(self, case: DecidedOutput) -> dict[str, Json]:
        """What a case's agent had to go on.

        Its instructions are left out, since they are what is being tried.
        """
        said = []
        if dialogue := self._step(case).history:
            for entry in case.past:
                said += [{turn.role: turn.value} for turn in said_in(entry, dialogue)]
        calls = [
            {call.tool: call.arguments, "result": call.error or call.result}
            for call in case.calls or ()
        ]
        return {
            "The agent was given": case.inputs,
            "The conversation": said[-_SAID:],
            "Its calls at the time": calls,
        }

    async def _labelled(self, cases: Sequence[Case]) -> dict[str, Played]:
        """Answers the cases of every Classify, by id."""
        found: dict[str, Played] = {}
        decided = [case for case in cases if isinstance(case, DecidedOutput)]
        for step in self._steps:
            of_step = [case for case in decided if case.state == step.name]
            if step.labels and of_step:
                found |= await self._cross_validate(step, of_step)
        return found

    async def _cross_validate(self, step: Step, cases: list[DecidedOutput]) -> dict[str, Played]:
        """Labels each tenth of a Classify's cases from the other nine."""
        embedder = self.stage.services.memory.embedder
        labels = [label for label, _ in step.labels]
        vectors = await embedder.embed([case.text for case in cases])
        label_vectors = await embedder.embed([described for _, described in step.labels])
        found = {}
        for fold in range(_FOLDS):
            known = precedents.Precedents()
            for at, case in enumerate(cases):
                if at % _FOLDS != fold and isinstance(case.answer, dict):
                    known.add(vectors[at], case.answer.get("label", ""))
            for at in range(fold, len(cases), _FOLDS):
                vote = precedents.classify(vectors[at], known, labels, label_vectors)
                found[cases[at].id] = Played({"label": vote.label})
        return found


def _verdict_on_failure(played: Played) -> Verdict | None:
    """A failed rehearsal is wrong, or unjudged if the provider failed and not the prompt."""
    if played.failure is None:
        return None
    return Verdict(None if played.failure.is_the_providers else False, played.failure.message)


def _other_effects(stage: Stage, pipeline: str, case: DecidedOutput, played: Played) -> str | None:
    """Says how the agent's effects differ from the case's, if they do.

    An answer is only as good as what was done for it.
    """
    if case.calls is None:
        return None
    for new in played.calls:
        if new.is_new_effect:
            return f"it now calls {_call_text(new)}"
    made = [call.known for call in played.calls if call.goes_ahead]
    for call in case.calls:
        if call.went_ahead and call not in made and stage.had_effect(pipeline, call):
            return f"it no longer calls {call.tool}"
    return None


def _call_text(call: Attempted) -> str:
    return f"{call.tool} with {clip(encode(hide(call.arguments)), 300)}"
