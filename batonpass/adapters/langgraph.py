"""The adapters for LangGraph: `GraphStep` inside a Task, and `UserStore` anywhere."""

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
    """The `UserStore` namespace for a user's "beliefs" or "texts".

    The user's id is escaped, since it may be a mail address and LangGraph forbids dots in a label.
    """
    return quote(user, safe="").replace(".", "%2E"), kind


class GraphStep(OwnAgent, BaseCallbackHandler):
    """Connects one run of a LangGraph graph to the Task that it runs in. Make it inside the Task.

    Put `briefing()` in the prompt. Pass the object in `callbacks` to report usage, and pass
    `awrap_tool_call=step.wrap_tool_call` to `ToolNode` to guard the tools.

    `effects` names the tools that change something. A call to one of them runs once, however often
    the Task is tried. `targets` gives, for each tool, the arguments that say whom or what a call
    acts on. `outside` names the tools whose results strangers write, which cannot vouch for a
    target. With either of those two, each `ToolNode` needs a `GraphStep` of its own.
    """

    run_inline = True

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for generation in chain.from_iterable(response.generations):
            message = getattr(generation, "message", None)
            if usage := getattr(message, "usage_metadata", None):
                self.used(usage["input_tokens"], usage["output_tokens"], None)

    async def wrap_tool_call(self, request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        """Runs one tool call under the Task's guards, and only once if the tool is in `effects`."""
        if self._targets or self._outside:
            self._check_names(
                {tool.name: {"properties": tool.args} for tool in request.runtime.tools}
            )
        call = request.tool_call
        instructions = _instructions(request.state)
        answers = []  # The guards see only an answer's content, and the graph needs all of it.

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
    if isinstance(state, dict):
        messages = state.get("messages", [])
    else:
        messages = getattr(state, "messages", state)
    if not isinstance(messages, list):
        return []
    return [message.text for message in messages if isinstance(message, SystemMessage)]


class UserStore(BaseStore):
    """Users' memory as a LangGraph store: `graph.compile(store=UserStore(memory))`.

    `memory` comes from `Memory.as_agent`. Each user has two namespaces.

    `namespace(user, "beliefs")` has an item for each key. Put `{"value": ...}` to add an
    observation, and delete the item to retract the key's values.

    `namespace(user, "texts")` is for searching. Put `{"text": ...}` to add a text. Texts cannot be
    deleted, or fetched by key.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._for_blocking = UserMemory(memory, "").apart.memory

    async def briefing(self, user: str, *, where: Mapping[str, str] | None = None) -> str:
        """A user's beliefs, as text for a prompt."""
        return await UserMemory(self._memory, user, where=where).briefing()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [blocking(_apply(self._for_blocking, op)) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [await _apply(self._memory, op) for op in ops]


async def _apply(memory: Memory, op: Op) -> Result:
    if isinstance(op, ListNamespacesOp):
        return []  # A list of namespaces would reveal who the users are.
    place = op.namespace_prefix if isinstance(op, SearchOp) else op.namespace
    if len(place) != 2 or place[1] not in ("beliefs", "texts"):
        raise InputError(
            'A namespace here is `namespace(user, "beliefs")` or `namespace(user, "texts")`, '
            f"not {place}."
        )
    user = unquote(place[0])
    kind = place[1]
    if isinstance(op, PutOp):
        await _put(memory, user, kind, op)
        return None
    if isinstance(op, GetOp):
        if kind == "texts":
            raise RefusedError("Texts are found with `search`.")
        beliefs = await _beliefs(memory, user, place, where=None)
        return next((item for item in beliefs if item.key == op.key), None)
    return await _search(memory, user, kind, op)


async def _search(memory: Memory, user: str, kind: str, op: SearchOp) -> list[SearchItem]:
    """In the filter, `where` is the context for beliefs. Any other field must equal the item's."""
    wanted = dict(op.filter or {})
    where = wanted.pop("where", None)
    if kind == "beliefs":
        found = await _beliefs(memory, user, op.namespace_prefix, where)
    else:
        found = await _texts(memory, user, op.namespace_prefix, op)

    def matches(item: Item) -> bool:
        return all(item.value.get(name) == value for name, value in wanted.items())

    matching = [item for item in found if matches(item)]
    return matching[op.offset : op.offset + op.limit]


async def _put(memory: Memory, user: str, kind: str, op: PutOp) -> None:
    if kind == "beliefs" and op.value is None:
        await memory.retract(user, op.key)
        return
    required = "value" if kind == "beliefs" else "text"
    if op.value is None or required not in op.value:
        raise InputError(
            'A belief is put as {"value": ...}, and a text as {"text": ...}. '
            "Texts cannot be deleted."
        )
    if kind == "beliefs":
        names = ("confidence", "quote", "where", "expires")
        options = {name: op.value[name] for name in names if name in op.value}
        await memory.observe(user, op.key, op.value["value"], **options)
    else:
        await memory.remember(user, op.value["text"], id=op.key)


async def _beliefs(
    memory: Memory, user: str, place: tuple[str, ...], where: Any
) -> list[SearchItem]:
    """A user's beliefs, as one item for each key. `values` lists all of a key's values.

    Remarks are left out, since an item could not show that it is only a remark.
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
        if belief.key not in items:
            items[belief.key] = SearchItem(place, belief.key, value, belief.at, belief.at)
        items[belief.key].value["values"].append(belief.value)
    return list(items.values())


async def _texts(
    memory: Memory, user: str, place: tuple[str, ...], op: SearchOp
) -> list[SearchItem]:
    hits = await memory.search(user, op.query or "", limit=op.offset + op.limit)
    now = datetime.now(UTC)
    return [
        SearchItem(place, hit.id, {"text": hit.text}, hit.at or now, hit.at or now, hit.score)
        for hit in hits
    ]
