"""The sampler that the settings choose, except that it drops what `spans.muted` covers."""

from dataclasses import dataclass
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from batonpass.telemetry.spans import MUTED


@dataclass(frozen=True)
class UnlessMuted(Sampler):
    chosen: Sampler

    def should_sample(self, parent_context: Any, *more: Any, **named: Any) -> SamplingResult:
        if context.get_value(MUTED):
            return SamplingResult(Decision.DROP)
        return self.chosen.should_sample(parent_context, *more, **named)

    def get_description(self) -> str:
        return self.chosen.get_description()
