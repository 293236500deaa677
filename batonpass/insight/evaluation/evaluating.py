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
_TRIED = 20  # Of accepted outputs, and of others, on which a judge is tried.
_SAID = 20  # The latest messages, that a judge is shown.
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
    before: float  # A case with no earlier verdict counts as having been right.
    usage: Usage
    trials: list[Trial]
    comparison: Paired | None
    stopped: str | None  # Why some cases were never answered.

    def passes(self, min_score: float | None) -> bool:
        """With no minimum it must do as well as before, and no fix elsewhere makes up for a written
        case.
        """
        if self.stopped or all(trial.change == "unjudged" for trial in self.trials):
            return False
        if min_score is not None:
            return self.score >= min_score
        written = [trial.change for trial in self.trials if trial.run is None]
        return self.score >= self.before and all(
            change in (*RIGHT, "still wrong") for change in written
        )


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
        """It is told neither a verdict nor a note.

        Of an edited output it sees the edit, as it will when it judges.
        """
        judge = self.judge
        assert judge is not None
        reviewed = [
            case for case in cases if isinstance(case, DecidedOutput) and case.source == "review"
        ]
        reviewed = [case for case in reviewed if self._step(case).kind == "agent"]
        accepted, others = (
            [case for case in reviewed if case.wrong == wrong][-_TRIED:] for wrong in (False, True)
        )

        async def ask(case: DecidedOutput) -> tuple[bool, bool | None]:
            parts = self._setting(case) | {"Accepted answer": case.answer if case.wrong else None}
            try:
                verdict = await self._ask(judge, case, parts | {"Output": case.output})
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
        """`earlier` has another version's verdicts, by case.

        Without it, people's verdicts are used.
        """
        trials, pairs, places = list[Trial](), list[tuple[bool, bool]](), asyncio.Semaphore(AT_ONCE)
        before = (
            {case.id: not case.wrong for case in cases if isinstance(case, DecidedOutput)}
            if earlier is None
            else earlier
        )
        labelled = await self._labelled(cases)

        async def attempt(case: Case) -> None:
            async with places:
                played, verdict = await self._try(case, labelled.get(case.id))
            if played.failure and played.failure.is_the_providers:
                self._stopped = self._stopped or f"the model failed ({played.failure.cause})"
            mask, was_right = await self._mask(case), before.get(case.id)
            output, expected, problem = map(
                mask.value, (hide(played.output), case.answer, verdict.reason)
            )
            run = case.run if isinstance(case, DecidedOutput) else None
            trials.append(
                Trial(
                    case.id, change_of(was_right, verdict.is_right), output, expected, problem, run
                )
            )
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
                return played, _ending(played) or await self._on_written(case, played)
            played = played or await play_decided(self.stage, self.pipeline, case)
            return played, _ending(played) or await self._on_decided(case, played)
        except SpentError as error:
            self._stopped = str(error)
            return played or Played(), Verdict(None, "the evaluation stopped first")

    def _step(self, case: DecidedOutput) -> Step:
        return self.stage.services.plans[self.pipeline].steps[case.state or ""]

    async def _mask(self, case: Case) -> Mask:
        return (await self.stage.services.memory.profiles.of(case.user)).mask()

    async def _ask(self, judge: ProseJudge, case: Case, parts: dict[str, Json]) -> Verdict:
        return await judge.ask((await self._mask(case)).value(parts))

    async def _on_decided(self, case: DecidedOutput, played: Played) -> Verdict:
        step, output = self._step(case), hide(played.output)
        if played.unfinished:
            return Verdict(None, played.unfinished)
        other_effects = _other_effects(self.stage, self.pipeline, case, played)
        if other_effects and not case.wrong:
            return Verdict(False, other_effects)
        matters = step.review.matters if step.review else []
        schema = self.stage.services.code.schema(step.output) if step.output else {}
        if (
            case.wrong
            and not other_effects
            and not mismatches(output, case.output, matters, schema)
        ):
            return Verdict(False, "it gives the answer that was turned down")
        parts = self._setting(case) | {
            "Accepted answer": case.answer,
            "Rejected answer": case.output if case.wrong else None,
            "Note on that": case.note,
            "How it acts now": other_effects,
            "Output": output,
        }
        if case.answer is not None:
            return await self._against_answer(
                case, mismatches(output, case.answer, matters, schema), parts
            )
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
                return Verdict(
                    False, f"it calls {call.tool} with {clip(encode(hide(call.arguments)), 300)}"
                )
        missing = [pattern for pattern in case.must_call if not any(map(pattern.matches, made))]
        if played.unfinished and (
            missing or case.must_not_call or case.rubric or case.answer is not None
        ):
            return Verdict(None, played.unfinished)
        if missing:
            return Verdict(False, f"it does not call {missing[0]}")
        calls = [{call.tool: hide(call.arguments)} for call in made]
        parts = {
            "What happened": played.shown,
            "Calls": calls,
            "Accepted answer": case.answer,
            "Rubric": case.rubric,
        }
        parts["Output"] = played.output
        verdict = Verdict(True)
        if case.answer is not None:
            matters = list(case.answer) if isinstance(case.answer, dict) else []
            schemas = [step.output.json_schema for step in self._steps if step.output]
            verdict = await self._against_answer(
                case, mismatches(played.output, case.answer, matters, schemas), parts
            )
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
        if exact := next((mismatch for mismatch in found if not mismatch.is_prose), None):
            return Verdict(False, f"`{exact.field}` differs")
        if not found:
            return Verdict(True)
        if self.scorer:
            return await self.scorer.score(found)
        if self.judge:
            return await self._ask(self.judge, case, parts)
        return Verdict(None, _NO_JUDGE)

    def _setting(self, case: DecidedOutput) -> dict[str, Json]:
        """What its agent had to go on.

        Its instructions are left out, since they are what is being tried.
        """
        dialogue = self._step(case).history
        said = (
            [{turn.role: turn.value} for entry in case.past for turn in said_in(entry, dialogue)]
            if dialogue
            else []
        )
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
        """For a Classify, each tenth of its cases is labelled from the other nine."""
        embedder, found = self.stage.services.memory.embedder, {}
        for step in (step for step in self._steps if step.labels):
            theirs = [
                case
                for case in cases
                if isinstance(case, DecidedOutput) and case.state == step.name
            ]
            if not theirs:
                continue
            vectors = await embedder.embed([case.text for case in theirs])
            names = await embedder.embed([described for _, described in step.labels])
            for fold in range(_FOLDS):
                known = precedents.Precedents()
                for at, case in enumerate(theirs):
                    if at % _FOLDS != fold and isinstance(case.answer, dict):
                        known.add(vectors[at], case.answer.get("label", ""))
                for at in range(fold, len(theirs), _FOLDS):
                    vote = precedents.classify(
                        vectors[at], known, [label for label, _ in step.labels], names
                    )
                    found[theirs[at].id] = Played({"label": vote.label})
        return found


def _ending(played: Played) -> Verdict | None:
    """A provider's failure says nothing of the prompt."""
    if played.failure is None:
        return None
    return Verdict(None if played.failure.is_the_providers else False, played.failure.message)


def _other_effects(stage: Stage, pipeline: str, case: DecidedOutput, played: Played) -> str | None:
    """An answer is only as good as what was done for it."""
    if case.calls is None:
        return None
    if new := next((call for call in played.calls if call.is_new_effect), None):
        return f"it now calls {new.tool} with {clip(encode(hide(new.arguments)), 300)}"
    made = [call.known for call in played.calls if call.goes_ahead]
    for call in case.calls:
        if call.went_ahead and call not in made and stage.had_effect(pipeline, call):
            return f"it no longer calls {call.tool}"
    return None
