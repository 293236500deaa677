"""Stored shapes only grow, and stored names keep resolving."""

import json
import subprocess
import sys

import pytest

from batonpass import END, Machine, Message, Wait
from batonpass.protocol.aliases import ALIASES
from tests.support.protocol import SNAPSHOT, breaks, schemas

TEXT, COUNT = {"type": "string"}, {"type": "integer", "default": 1}


def test_the_protocol_has_only_gained_fields_with_defaults():
    assert list(breaks(json.loads(SNAPSHOT.read_text()), schemas())) == []


def test_the_snapshot_guards_every_field():
    assert schemas() == json.loads(SNAPSHOT.read_text()), "Run `python -m tests.support.protocol`."


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ({"A.a": TEXT, "A.b": COUNT, "A.c": COUNT, "B.a": TEXT}, []),
        ({"A.a": TEXT}, ["A.b is gone"]),
        ({"A.a": TEXT, "A.b": COUNT, "A.c": TEXT}, ["A.c is new and has no default"]),
        ({"A.a": TEXT, "A.b": COUNT | {"default": 2}}, ["A.b has another default"]),
        ({"A.a": {"enum": ["x"]}, "A.b": COUNT}, ["A.a has another type"]),
    ],
)
def test_any_other_change_is_noticed(now, found):
    assert list(breaks({"A.a": TEXT, "A.b": COUNT}, now)) == found


@pytest.mark.parametrize("name", ALIASES)
def test_an_old_name_resolves_in_a_process_that_has_not_imported_it(name):
    starter = "import worker; " if name.startswith("workflows.") else ""  # A worker has imported its own pipelines.
    program = f"{starter}from batonpass.runtime.activities.code import Code; print(Code([]).find({name!r}).__name__)"
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ALIASES[name].partition(":")[2]
    )


def test_plans_record_public_names():
    plan = Machine(input=Message, states={"reply": Wait(Message, then=END)}).plan
    assert plan.steps["reply"].output.name == "batonpass:Message"
