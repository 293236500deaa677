"""Whether arguments that fit an earlier JSON schema of some parameters still fit today's."""

from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json


def why_not_accepted(then: dict[str, Json], now: dict[str, Json]) -> str | None:
    """Why the schema `now` would refuse what `then` allowed, or None if it would not.

    Only names and types are compared. A narrower range of values is left to validation, which tells
    the model.
    """
    if then == now:
        return None
    return _Comparison(then, now).problem(then, now, "")


class _Comparison:
    def __init__(self, then: dict[str, Json], now: dict[str, Json]) -> None:
        self._then = then
        self._now = now
        self._seen: set[tuple[int, int]] = set()  # A type may contain itself.

    def problem(self, then: Json, now: Json, path: str) -> str | None:
        """The first mismatch. Each alternative of the old schema must fit one of the new."""
        for old in alternatives(then, self._then):
            problems = [
                self._problem_of_one(old, new, path) for new in alternatives(now, self._now)
            ]
            if all(problems):
                return problems[0]
        return None

    def _problem_of_one(self, old: dict[str, Json], new: dict[str, Json], path: str) -> str | None:
        old_type, new_type = old.get("type"), new.get("type")
        both_typed = old_type is not None and new_type is not None
        is_widened = old_type == "integer" and new_type == "number"
        if both_typed and old_type != new_type and not is_widened:
            return f"`{path}` is of another type"
        if (id(old), id(new)) in self._seen:
            return None
        self._seen.add((id(old), id(new)))
        problem = self._problem_inside(old, new, path)
        self._seen.remove((id(old), id(new)))
        return problem

    def _problem_inside(self, old: dict[str, Json], new: dict[str, Json], path: str) -> str | None:
        if "items" in old and "items" in new:
            return self.problem(old["items"], new["items"], path)
        if "properties" not in old or "properties" not in new:
            return None
        prefix = f"{path}." if path else ""
        for name, schema in old["properties"].items():
            if name not in new["properties"]:
                return f"it no longer takes `{prefix}{name}`"
            if problem := self.problem(schema, new["properties"][name], prefix + name):
                return problem
        for name in new.get("required", []):
            if name not in old["properties"]:
                return f"it now needs `{prefix}{name}`"
        return None
