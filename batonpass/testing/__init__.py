"""Testing a pipeline on a real Temporal server, with a scripted model."""

from batonpass.models.base import Request, ToolCall
from batonpass.testing.harness import Harness, harness, temporal_server
from batonpass.testing.scripted import ScriptedModel

__all__ = ["Harness", "Request", "ScriptedModel", "ToolCall", "harness", "temporal_server"]
