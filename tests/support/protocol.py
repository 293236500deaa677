"""The protocol's JSON schemas. `python -m tests.support.protocol` records today's, if they have only grown."""

import json
import sys
from pathlib import Path

from pydantic import TypeAdapter

from batonpass.protocol import carrying, commits, events, exchanges, jobs, keys, outcomes, past, visits

SNAPSHOT = Path(__file__).parents[1] / "protocol" / "schemas.json"
ROOTS = (
    jobs.Begin | jobs.Begun | jobs.Job | jobs.SentMessage | jobs.CheckedMessage | jobs.Resume,
    jobs.Assignment | jobs.Stashing | jobs.DecisionQuery | jobs.RecordedDecision,
    commits.Commit | outcomes.Outcome | events.RunEvent | keys.Schema | outcomes.StoredReply,
    exchanges.Exchange | past.Entry,
    commits.Receipt | jobs.Execution | jobs.ArrivalTimes | carrying.Errand | carrying.CallReport,
    outcomes.Progress | jobs.ProgressQuery,
)
_PARTS = {
    "attempt": "Attempt",
    "learning": "Learning",
    "agent": "AgentPayload",
    "call": "CallPayload",
    "fan_out": "FanOutPayload",
}


def _plain(schema):
    if isinstance(schema, list):
        return [_plain(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _plain(inner) for name, inner in part.items()} if key == "properties" else _plain(part)
        for key, part in schema.items()
        if key not in ("title", "description", "discriminator")
    }


def _field(model, name):
    """A default that is a record stands as it is stored, since that record may grow too."""
    field = model["properties"][name]
    return field | {"default": "a record"} if "$ref" in field and "default" in field else field


def schemas():
    """Each field of each record, as `Record.field`. One without a default is required."""
    models = _plain(TypeAdapter(tuple[ROOTS]).json_schema())["$defs"]
    fields = {
        f"{title}.{name}": _field(model, name)
        for title, model in models.items()
        for name in model.get("properties", ())
    }
    for part, names in visits.FLAT_NAMES.items():  # A flat visit is still read.
        fields |= {f"Visit.{old}": fields[f"{_PARTS[part]}.{new}"] for old, new in names.items()}
    return fields


def _accepted(field):
    """Every alternative that a field takes."""
    if options := field.get("anyOf") or field.get("oneOf"):
        return {accepted for option in options for accepted in _accepted(option)}
    if "enum" in field or "const" in field:
        return {json.dumps(value) for value in field.get("enum") or [field["const"]]}
    return {json.dumps({key: part for key, part in field.items() if key != "default"}, sort_keys=True)}


def breaks(then, now):
    """The changes after which stored data would be refused, or would mean something else."""
    records = {name.partition(".")[0] for name in then}
    for name in sorted(then.keys() | now.keys()):
        old, new = then.get(name), now.get(name)
        if new is None:
            yield f"{name} is gone"
        elif old is None:
            if "default" not in new and name.partition(".")[0] in records:
                yield f"{name} is new and has no default"
        elif "default" in old and new.get("default", ...) != old["default"]:
            yield f"{name} has another default"
        elif not _accepted(old) <= _accepted(new):
            yield f"{name} has another type"


if __name__ == "__main__":
    if SNAPSHOT.exists() and (found := list(breaks(json.loads(SNAPSHOT.read_text()), schemas()))):
        sys.exit("\n".join(found))
    lines = (f"{json.dumps(name)}: {json.dumps(field)}" for name, field in sorted(schemas().items()))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
