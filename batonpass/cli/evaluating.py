"""`batonpass eval`: whether today's prompts do as well on cases whose right answer is known."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    MaxCost,
    OtherModel,
    PipelineName,
    asynchronous,
    check_output,
    counted,
    print_json,
    progress_bar,
    read_json,
    say,
    warning_about,
    write_file,
)
from batonpass.cli.loading import load_application
from batonpass.errors import InputError, NotFoundError, suggest

if TYPE_CHECKING:
    from batonpass.insight.evaluation.cases import Case, DecidedOutput
    from batonpass.insight.evaluation.evaluating import Evaluation, Evaluator, Trial
    from batonpass.insight.evaluation.judging import Agreement
    from batonpass.insight.rehearsal.stage import Stage

app = typer.Typer()

_COLOURS = {"fixed": "green", "broken": "red", "wrong": "red", "unjudged": "yellow"}
_SHOWN = 30
_TRUSTED = 0.7  # The least share of each kind of decision with which a judge should agree.


@app.command("eval")
@asynchronous
async def evaluate(
    pipeline: PipelineName,
    state: Annotated[
        str | None,
        typer.Option(
            "--state", metavar="STATE", help="Only this Agent or Classify. By default, all."
        ),
    ] = None,
    cases: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Use these cases, and no database. Repeatable."),
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only write the cases, as JSON lines.")
    ] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Judges prose.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Judges prose and rubrics.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another version's --json output.")
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Fail below this. By default, below the earlier score."),
    ] = None,
    knowledge: Annotated[
        Path | None, typer.Option(metavar="PATH", help="With --cases: documents to search.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=100_000, help="The latest cases to take from the database.")
    ] = 200,
    model: OtherModel = None,
    max_cost: MaxCost = None,
    as_json: AsJson = False,
) -> None:
    """Score today's prompts on known cases, with no effects.

    The cases come from reviews, from users' feedback or from a file.
    """
    from batonpass.insight.rehearsal.stage import open_stage
    from batonpass.settings import Settings

    _check_options(cases, export, scorer, judge, knowledge)
    application = load_application()
    settings = Settings.load()
    earlier = _verdicts_in(against) if against else None
    with tempfile.TemporaryDirectory() as empty:
        if cases:
            settings = settings.model_copy(
                update={"home": Path(empty), "database_url": None, "index": False}
            )
        async with open_stage(
            application, settings, pipeline, model=model, max_cost=max_cost
        ) as stage:
            states = _states(stage, pipeline, state)
            if cases:
                found = await _from_files(stage, pipeline, cases, state, knowledge)
            else:
                found = await _from_the_store(stage, pipeline, states, limit, export)
            if export:
                if as_json:
                    print_json({"cases": len(found)})
                else:
                    say(f"Wrote {counted(len(found), 'case')} to {export}.")
                return
            evaluator = await _evaluator(stage, pipeline, found, scorer, judge)
            agreement = await evaluator.try_judge(found) if judge else None
            if agreement and not as_json:
                _print_agreement(agreement)
            with progress_bar() as progress:
                result = await evaluator.evaluate(
                    found, earlier, lambda share: progress(pipeline, share)
                )
    _report(result, agreement, min_score, as_json)


def _report(
    result: "Evaluation", agreement: "Agreement | None", min_score: float | None, as_json: bool
) -> None:
    """Prints the result, and exits with 1 unless it passes."""
    needed = result.before if min_score is None else min_score
    passed = result.passes(min_score)
    if as_json:
        judge = None
        if agreement:
            judge = vars(agreement) | {"agreement": agreement.share}
        print_json(vars(result) | {"judge": judge, "passed": passed})
    else:
        _print(result, needed)
        if not passed and result.score >= needed and not result.stopped:
            say("It fails, since a written case does not pass, or no case was judged.", fg="red")
    raise typer.Exit(not passed)


def _check_options(
    cases: list[Path] | None,
    export: Path | None,
    scorer: str | None,
    judge: str | None,
    knowledge: Path | None,
) -> None:
    check_output(export)
    if cases and export:
        raise InputError("--export writes the database's cases, so it takes no --cases.")
    if scorer and judge:
        raise InputError("Give --scorer or --judge, and not both.")
    if knowledge and not cases:
        raise InputError(
            "--knowledge goes with --cases. "
            "Without that, agents search the database's own documents."
        )


def _states(stage: "Stage", pipeline: str, state: str | None) -> list[str]:
    """The states to evaluate: the one that is named, which must be evaluable, or else all."""
    from batonpass.insight.evaluation.collecting import evaluable

    steps = evaluable(stage.services.plans[pipeline])
    if state is not None and state not in steps:
        raise NotFoundError(
            f"{pipeline} has no Agent or Classify {state!r}. {suggest(state, steps)}"
        )
    return [state] if state else list(steps)


async def _from_the_store(
    stage: "Stage", pipeline: str, states: list[str], limit: int, export: Path | None
) -> list["Case"]:
    from batonpass.insight.evaluation import collecting

    services = stage.services
    found = await services.database.read(
        collecting.collect, pipeline, services.plans[pipeline], states, limit
    )
    if not found:
        what = f"{pipeline}.{states[0]}" if len(states) == 1 else pipeline
        raise NotFoundError(
            f"There is not enough evidence yet: nobody has decided a review of {what}, or rated it."
        )
    if export:
        found = await _export(stage, found, export)
    return list(found)


async def _export(
    stage: "Stage", found: list["DecidedOutput"], path: Path
) -> list["DecidedOutput"]:
    """Writes the cases that have no files, masked, and returns those."""
    from batonpass.insight.evaluation import collecting
    from batonpass.machine.files import files_in

    exported = [case for case in found if not files_in(case.model_dump())]
    if left_out := len(found) - len(exported):
        say(f"Left out {counted(left_out, 'case')} with files, which are not exported.", err=True)
    lines = []
    for case in exported:
        profile = await stage.services.memory.profiles.of(case.user)
        lines.append(collecting.masked(case, profile.mask()).line())
    write_file(path, "".join(lines))
    return exported


async def _from_files(
    stage: "Stage", pipeline: str, paths: list[Path], state: str | None, knowledge: Path | None
) -> list["Case"]:
    from batonpass.insight.evaluation import cases, collecting

    plan = stage.services.plans[pipeline]
    states = _states(stage, pipeline, state)
    found = [case for path in paths for case in cases.read(path, plan, warning_about(path))]
    if repeated := [id for id, count in Counter(case.id for case in found).items() if count > 1]:
        raise InputError(f"Two cases have the id {repeated[0]!r}.")
    for case in found:
        case.state = case.state or state
    decided = [case for case in found if isinstance(case, cases.DecidedOutput)]
    for case in decided:
        if case.state is None and len(states) > 1:
            raise InputError(
                f"The case {case.id!r} does not say which state it is for. Give --state."
            )
        case.state = case.state or states[0]
        _states(stage, pipeline, case.state)  # Raises for a state that cannot be evaluated.
    await stage.services.database.write(collecting.restore, pipeline, decided)
    if knowledge:
        for filed in await stage.services.memory.add_files(None, [knowledge]):
            if filed.status == "failed":
                raise InputError(f"{filed.name}: {filed.problem}.")
    chosen = [case for case in found if isinstance(case, cases.Written) or case.state in states]
    if not chosen:
        raise NotFoundError(f"None of these cases is for {state!r}.")
    return chosen


def _verdicts_in(path: Path) -> dict[str, bool | None]:
    """Reads from an earlier `--json` output whether each case was right, or None if unjudged."""
    from batonpass.insight.evaluation.evaluating import RIGHT

    try:
        trials = read_json("--against", None, path)["trials"]
        changes = {trial["id"]: trial["change"] for trial in trials}
    except (KeyError, TypeError):
        raise InputError(f"{path} is not what `batonpass eval --json` prints.") from None
    return {id: None if change == "unjudged" else change in RIGHT for id, change in changes.items()}


async def _evaluator(
    stage: "Stage", pipeline: str, found: list["Case"], scorer: str | None, judge: str | None
) -> "Evaluator":
    from batonpass.insight.evaluation.evaluating import Evaluator
    from batonpass.insight.evaluation.judging import ProseJudge, Scorer
    from batonpass.insight.rehearsal.stage import require_model_name

    services = stage.services
    evaluator = Evaluator(stage, pipeline, Scorer.named(scorer) if scorer else None)
    steps = services.plans[pipeline].steps
    only_classifies = all(case.state and steps[case.state].labels for case in found)
    if not only_classifies:
        await stage.check_models()
    if judge:
        require_model_name("--judge", judge, services.memory.settings)
        evaluator.judge = ProseJudge(stage, services.memory.settings.model_named(judge))
        model = await services.models.get(evaluator.judge.model)
        await model.check()
    return evaluator


def _print_agreement(tried: "Agreement") -> None:
    if tried.share is None:
        why = "it failed on each" if tried.failed else "none of these cases is one"
        say(f"The judge could not be tried on outputs that reviewers decided: {why}.", fg="yellow")
        return
    say(
        f"The judge agrees with reviewers on {tried.share:.0%}: "
        f"on {tried.also_accepted} of {tried.accepted} that they accepted, "
        f"and {tried.also_turned_down} of {tried.turned_down} that they did not."
    )
    is_too_strict = tried.also_accepted < _TRUSTED * tried.accepted
    is_too_lenient = tried.also_turned_down < _TRUSTED * tried.turned_down
    if is_too_strict or is_too_lenient:
        say(
            "That is too little to rely on its verdicts. Try another model, or a --scorer.",
            fg="yellow",
        )


def _print(result: "Evaluation", needed: float) -> None:
    from batonpass.cli.event_lines import usage_text

    notable = [trial for change in _COLOURS for trial in result.trials if trial.change == change]
    fixed_last = sorted(notable, key=lambda trial: trial.change == "fixed")
    for trial in fixed_last[:_SHOWN]:
        _print_trial(trial)
    if len(notable) > _SHOWN:
        say(f"And {len(notable) - _SHOWN:,} more. See them with --json.")
    counts = Counter[str](trial.change for trial in result.trials)
    say(", ".join(f"{count} {change}" for change, count in counts.most_common()))
    if pairs := result.comparison:
        interval = f"95% interval {100 * pairs.low:+.1f} to {100 * pairs.high:+.1f}"
        points = f"{100 * pairs.change:+.1f} points ({interval})"
        change = f"{pairs.fixed} fixed and {pairs.broken} broken, or {points}"
        say(f"Of {counted(pairs.cases, 'pair')}, {change}: {pairs.verdict}.")
    before = f" before, {result.before:.1%};" if result.comparison else ""
    say(f"Score {result.score:.1%};{before} needed, {needed:.1%}.", bold=True)
    say(f"Cost: {usage_text(result.usage).strip()}")
    if result.stopped:
        say(f"It fails, since not every case was answered: {result.stopped}.", fg="red")


def _print_trial(trial: "Trial") -> None:
    from batonpass.protocol.values import clip, encode

    def detail(name: str, text: str) -> None:
        if text:
            say(f"  {name:<8}  {clip(text, 300)}")

    origin = f", from the run {trial.run}" if trial.run else ""
    say(f"{trial.change}: case {trial.id}{origin}", fg=_COLOURS[trial.change])
    if trial.problem:
        detail("because", " ".join(trial.problem.split()))
    if trial.output:
        detail("now", encode(trial.output))
    if trial.expected:
        detail("expected", encode(trial.expected))
