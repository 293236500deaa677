"""Whether what was written to an earlier JSON schema of some parameters still fits today's."""

from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json


def why_not_accepted(then: dict[str, Json], now: dict[str, Json]) -> str | None:
    """It compares names and types.

    A narrower range of values is left to validation, which tells the model.
    """
    if then == now:
        return None
    return _Comparison(then, now).problem(then, now, "")


class _Comparison:
    def __init__(self, then: dict[str, Json], now: dict[str, Json]) -> None:
        self._then, self._now = then, now
        self._seen: set[tuple[int, int]] = set()  # A type may contain itself.

    def problem(self, then: Json, now: Json, path: str) -> str | None:
        """Each alternative that it had must fit one that it has."""
        for old in alternatives(then, self._then):
            problems = [
                self._problem_of_one(old, new, path) for new in alternatives(now, self._now)
            ]
            if all(problems):
                return problems[0]
        return None

    def _problem_of_one(self, old: dict[str, Json], new: dict[str, Json], path: str) -> str | None:
        types = old.get("type"), new.get("type")
        if None not in types and types[0] != types[1] and types != ("integer", "number"):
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
        if added := [name for name in new.get("required", []) if name not in old["properties"]]:
            return f"it now needs `{prefix}{added[0]}`"
        return None
