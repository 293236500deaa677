"""A request to a model and its reply, as they are kept for people to read."""

from collections.abc import Callable
from typing import Literal

from batonpass.protocol.values import Json, Record


class ExchangeTurn(Record):
    """One message of a request, or the reply."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: list[dict[str, Json]] = []  # Each has `tool` and `arguments`.
    attachments: list[str] = []  # The type and size of each.


class Exchange(Record):
    """One request to a model, with its reply or its error."""

    state: str
    visit: str
    name: str  # The state's name again, or that of one of the engine's own questions.
    model: str
    request: list[ExchangeTurn]
    tools: list[dict[str, Json]] = []
    output_schema: dict[str, Json] | None = None
    reply: ExchangeTurn | None = None
    error: str | None = None

    def masked(self, mask: Callable[[Json], Json]) -> "Exchange":
        def hidden(said: ExchangeTurn) -> ExchangeTurn:
            return said.model_copy(update={"text": mask(said.text), "calls": mask(said.calls)})

        content = {
            "request": list(map(hidden, self.request)),
            "reply": hidden(self.reply) if self.reply else None,
            "error": mask(self.error),
        }
        return self.model_copy(update=content)
