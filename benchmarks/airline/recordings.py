"""Reading the recorded conversations, and making tools with their parameters."""

import inspect
import json
from typing import Any

from temporalio import activity

from batonpass.models.base import Reply, ToolCall


def load(folder):
    return [json.loads(line) for line in (folder / "conversations.jsonl").read_text().splitlines()]


def calls_in(message):
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls") or []
    ]


def tools_in(conversations):
    """The parameters of each, by its name."""
    return dict(call for each in conversations for message in each["messages"] for call in calls_in(message))


def as_reply(message):
    made = zip(calls_in(message), message.get("tool_calls") or [], strict=True)
    return Reply(text=message["content"] or "", calls=tuple(ToolCall(*call, raw["id"]) for call, raw in made))


def as_activity(function, name, parameters):
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in parameters]
    )
    function.__annotations__ = dict.fromkeys(parameters, Any) | {"return": str}
    return activity.defn(name=name)(function)
