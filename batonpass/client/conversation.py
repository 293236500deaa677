"""A pipeline as a chat: where a person's text goes in, and which of its outputs are meant for them."""

from dataclasses import dataclass

from batonpass.errors import InputError
from batonpass.protocol.plan import INPUT, Plan, Shape, Source
from batonpass.protocol.values import Json, encode, pick


@dataclass(frozen=True)
class Chat:
    plan: Plan

    def opening(self, text: str) -> dict[str, Json] | None:
        """The input that carries a first message, or None if the pipeline waits for that."""
        return None if self.plan.steps[self.plan.start].kind == "wait" else self._holding(INPUT, self.plan.input, text)

    def message(self, text: str) -> dict[str, Json]:
        for step in sorted(self.plan.steps.values(), key=lambda step: step.place):
            if step.kind == "wait" and step.output:
                return self._holding(step.name, step.output, text)
        raise InputError("This pipeline waits for no messages.")

    def _holding(self, root: str, shape: Shape, text: str) -> dict[str, Json]:
        said = [s.fields[0] for d in self.plan.dialogues for s in d.user if s.root == root and len(s.fields) == 1]
        fields = shape.json_schema.get("properties", {})
        texts = [
            name for name in [*shape.json_schema.get("required", []), *fields] if fields[name].get("type") == "string"
        ]
        if name := next((name for name in [*said, *texts] if name != "user"), None):
            return {name: text}
        raise InputError(f"This pipeline's {root} has no text field for a message.")

    def listens(self, state: str | None) -> bool:
        step = self.plan.steps.get(state or "")
        return bool(step and step.kind == "wait" and step.output)

    def _replies(self) -> list[Source]:
        """The assistant's side of its History. Without one, what it streams, or else what its Waits show."""
        steps = self.plan.steps.values()
        spoken = [source for dialogue in self.plan.dialogues for source in dialogue.assistant]
        streamed = [
            Source(root=step.name, fields=step.prompting.stream)
            for step in steps
            if step.prompting and step.prompting.stream is not None
        ]
        return spoken or streamed or [source for step in steps if step.kind == "wait" for source in step.sees]

    def speaks(self, state: str | None) -> bool:
        return any(source.root == state for source in self._replies())

    def reply(self, state: str | None, output: Json) -> str:
        """What a state's output says to the user, if anything."""
        paths = dict.fromkeys(tuple(source.fields) for source in self._replies() if source.root == state)
        said = filter(None, (pick(output, list(path)) for path in paths))
        return "\n\n".join(value if isinstance(value, str) else encode(value) for value in said)
