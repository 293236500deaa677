"""For LangGraph: `GraphStep` inside a Task, and `graph.compile(store=UserStore(memory))` anywhere."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain
from typing import Any
from urllib.parse import quote, unquote

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)

from batonpass.adapters.common import OwnAgent, UserMemory, blocking
from batonpass.errors import InputError, RefusedError
from batonpass.memory.api import Memory


def namespace(user: str, kind: str = "beliefs") -> tuple[str, str]:
    """LangGraph forbids dots in a label, and a user may be a mail address."""
    return quote(user, safe="").replace(".", "%2E"), kind


class GraphStep(OwnAgent, BaseCallbackHandler):
    """Pass it in `callbacks` to report usage, and its `wrap_tool_call` to `ToolNode` to guard the
    tools.
    """

    run_inline = True

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for generation in chain.from_iterable(response.generations):
            if usage := getattr(getattr(generation, "message", None), "usage_metadata", None):
                self.used(usage["input_tokens"], usage["output_tokens"], None)

    async def wrap_tool_call(self, request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        if self._targets or self._outside:
            self._check_names(
                {tool.name: {"properties": tool.args} for tool in request.runtime.tools}
            )
        call, instructions, answers = request.tool_call, _instructions(request.state), []

        async def content() -> Any:
            return (await execute(request)).content

        async def read() -> Any:
            answers.append(await execute(request))
            return getattr(answers[0], "content", None)  # A `Command` has none.

        if call["name"] not in self.effects:
            await self._read(call["name"], call["args"], read, instructions)
            return answers[0]
        said = await self.once(call["name"], call["args"], content, instructions)
        return ToolMessage(said, tool_call_id=call["id"], name=call["name"])


def _instructions(state: Any) -> list[str]:
    messages = (
        state.get("messages", []) if isinstance(state, dict) else getattr(state, "messages", state)
    )
    if not isinstance(messages, list):
        return []
    return [message.text for message in messages if isinstance(message, SystemMessage)]


class UserStore(BaseStore):
    """Its namespaces are `(user, "beliefs")` and `(user, "texts")`."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._apart = memory, UserMemory(memory, "").apart.memory

    async def briefing(self, user: str, *, where: Mapping[str, str] | None = None) -> str:
        """A user's beliefs, as text for a prompt."""
        return await UserMemory(self._memory, user, where=where).briefing()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [blocking(_apply(self._apart, op)) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [await _apply(self._memory, op) for op in ops]


async def _apply(memory: Memory, op: Op) -> Result:
    if isinstance(op, ListNamespacesOp):
        return []  # It would list the users.
    place = op.namespace_prefix if isinstance(op, SearchOp) else op.namespace
    if len(place) != 2 or place[1] not in ("beliefs", "texts"):
        raise InputError(
            f'A namespace here is `namespace(user, "beliefs")` or `namespace(user, "texts")`, not {place}.'
        )
    user = unquote(place[0])
    if isinstance(op, PutOp):
        return await _put(memory, user, place[1], op)
    if place[1] == "texts" and isinstance(op, GetOp):
        raise RefusedError("Texts are found with `search`.")
    found = await (
        _beliefs(memory, user, place, (getattr(op, "filter", None) or {}).get("where"))
        if place[1] == "beliefs" or isinstance(op, GetOp)
        else _texts(memory, user, place, op)
    )
    if isinstance(op, GetOp):
        same: list[Item] = [item for item in found if item.key == op.key]
        return next(iter(same), None)
    matching = [
        item
        for item in found
        if all(item.value.get(k) == v for k, v in (op.filter or {}).items() if k != "where")
    ]
    return matching[op.offset : op.offset + op.limit]


async def _put(memory: Memory, user: str, kind: str, op: PutOp) -> Result:
    if kind == "beliefs" and op.value is None:
        await memory.retract(user, op.key)
    elif op.value is None or ("value" if kind == "beliefs" else "text") not in op.value:
        raise InputError(
            'A belief is put as {"value": ...}, and a text as {"text": ...}. Texts cannot be deleted.'
        )
    elif kind == "beliefs":
        await memory.observe(
            user,
            op.key,
            op.value["value"],
            **{
                n: op.value[n] for n in ("confidence", "quote", "where", "expires") if n in op.value
            },
        )
    else:
        await memory.remember(user, op.value["text"], id=op.key)
    return None


async def _beliefs(
    memory: Memory, user: str, place: tuple[str, ...], where: Any
) -> list[SearchItem]:
    """One item a key.

    Under a key with several values, `values` has them all. An item could not mark a remark.
    """
    items: dict[str, SearchItem] = {}
    for belief in await memory.beliefs(user, where=where):
        if belief.remark:
            continue
        value = {
            "value": belief.value,
            "values": [],
            "confidence": belief.confidence,
            "firm": belief.firm,
        }
        items.setdefault(
            belief.key, SearchItem(place, belief.key, value, belief.at, belief.at)
        ).value["values"].append(belief.value)
    return list(items.values())


async def _texts(
    memory: Memory, user: str, place: tuple[str, ...], op: SearchOp
) -> list[SearchItem]:
    hits, now = (
        await memory.search(user, op.query or "", limit=op.offset + op.limit),
        datetime.now(UTC),
    )
    return [
        SearchItem(place, hit.id, {"text": hit.text}, hit.at or now, hit.at or now, hit.score)
        for hit in hits
    ]
