"""Leaving out the MCP SDK's own spans. They repeat ours, and quote servers' errors unmasked."""

from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult


@dataclass(frozen=True)
class WithoutMcpSpans(Sampler):
    chosen: Sampler

    def should_sample(self, parent_context: Any, trace_id: int, name: str, *more: Any, **named: Any) -> SamplingResult:
        if name.startswith("MCP send "):
            return SamplingResult(Decision.DROP)
        return self.chosen.should_sample(parent_context, trace_id, name, *more, **named)

    def get_description(self) -> str:
        return self.chosen.get_description()
