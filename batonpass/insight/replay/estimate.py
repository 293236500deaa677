"""What a replay is expected to spend, from what its turns used at the time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import genai_prices

from batonpass.chores import ReportProgress
from batonpass.insight.rehearsal.record import Recording
from batonpass.insight.rehearsal.stage import Stage
from batonpass.insight.replay.selection import Selection, families, recording_of, turns_of
from batonpass.insight.replay.turns import Replayer
from batonpass.models.registry import provider_of
from batonpass.protocol.outcomes import Usage
from batonpass.settings import Settings


@dataclass
class Estimate:
    runs: int = 0
    turns: int = 0
    usage: Usage = field(default_factory=Usage)


async def estimate(
    stage: Stage, selection: Selection, repeat: int, progress: ReportProgress = lambda *_: None
) -> Estimate:
    found = Estimate()
    async for family in families(stage, selection):
        found.runs += 1
        progress(f"reading run {found.runs:,}", 0)
        for run in family:
            recording = await recording_of(stage, run, selection)
            if not isinstance(recording, Recording):
                continue
            for usage in _expected_usage(stage, recording, selection):
                found.turns += 1
                for _ in range(repeat):
                    found.usage += usage
    return found


def _expected_usage(stage: Stage, recording: Recording, selection: Selection) -> Iterator[Usage]:
    """Yields the usage of each turn that would ask a model."""
    settings = stage.services.memory.settings
    steps = stage.services.plans[recording.run.pipeline].steps
    replayer = Replayer(stage, recording)
    for turn in filter(replayer.is_worth_asking, turns_of(recording, selection)):
        if prompting := steps[turn.state].prompting:
            yield _at_todays_price(turn.usage, settings.model_named(prompting.model), settings)


def _at_todays_price(usage: Usage, model: str, settings: Settings) -> Usage:
    """Prices past usage afresh, with no discount for a provider's cache, which has gone cold."""
    tokens = Usage(
        requests=usage.requests, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens
    )
    if provider_of(model) == "local":
        return tokens
    if price := settings.prices.get(model):
        return tokens + Usage(cost=price.of(usage.input_tokens, usage.output_tokens, 0, 0))
    provider, _, name = model.partition(":")
    with suppress(LookupError):
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens, output_tokens=usage.output_tokens
        )
        priced = genai_prices.calc_price(counts, name, provider_id=provider.partition("-")[0])
        return tokens + Usage(cost=float(priced.total_price))
    return tokens + Usage(unpriced=usage.requests)
