"""Whatever a server calls its tools, and however it writes their schemas, each is usable or is named."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from batonpass import Application, Review, Tool
from batonpass.cli import checks
from batonpass.console import forms
from batonpass.protocol.portable import portable
from batonpass.runtime.activities.mcp.tools import ServerTool
from tests.support.foreign_schemas import ADA, SCHEMAS, TEXT, UNUSABLE, of
from tests.support.mcp_servers import agent, calling, listing, results

USER = {"user": "ada"}
TOOLS = [{"name": name, "inputSchema": schema} for name, (schema, *_) in (SCHEMAS | UNUSABLE).items()]


@pytest.mark.parametrize("name", SCHEMAS)
def test_what_a_model_is_offered_is_todays_draft_and_allows_what_the_server_does(name):
    schema, good, bad = SCHEMAS[name]
    offered = portable(schema)
    Draft202012Validator.check_schema(offered, format_checker=None)
    assert offered["type"] == "object"
    assert not offered.keys() & {"anyOf", "oneOf", "allOf", "$ref", "$schema"}
    assert set(re.findall(r'"\$ref": "#/\$defs/(\w+)"', json.dumps(offered))) <= offered.get("$defs", {}).keys()
    if name not in ("javascript", "either", "needs"):
        assert [Draft202012Validator(offered).is_valid(value) for value in (good, bad)] == [True, False]


async def test_arguments_are_held_to_the_servers_own_schema_and_a_broken_tool_takes_no_other(serve, tmp_path):
    model = calling(*((name, given) for name, (_, good, bad) in SCHEMAS.items() for given in (good, bad)))
    async with serve(agent(Tool(listing(tmp_path, TOOLS), effect="none"), max_calls=40), model) as test:
        await test.result(await test.start("example", USER))
    assert [tool.name for tool in model.requests[0].tools] == list(SCHEMAS)
    told = results(model)
    assert told[::2] == [f"{name} got {json.dumps(good, ensure_ascii=False)}" for name, (_, good, _) in SCHEMAS.items()]
    assert all(result.startswith("Not run: ") for result in told[1::2])


async def test_tools_with_any_names_stay_apart_and_are_called_by_their_own(serve, tmp_path):
    names = ["搜索", "查询", "删除", "2fa", "a.b", "a/b", "a b", "a_b", "x" * 64 + "1", "x" * 64 + "2"]
    server = listing(tmp_path, [{"name": name, "inputSchema": of({})} for name in names])
    async with serve(agent(server), model := calling()) as test:
        await test.result(await test.start("example", USER))
    offered = {tool.name: tool.description for tool in model.requests[0].tools}
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in offered)
    async with serve(agent(server), model := calling(*((name, {}) for name in offered))) as test:
        await test.result(await test.start("example", USER))
    called = dict(zip(offered, (result.removesuffix(" got {}") for result in results(model)), strict=True))
    assert sorted(called.values()) == sorted(names)
    assert all(name == own or f'calls it "{own}"' in offered[name] for name, own in called.items())
    assert called["a_b"] == "a_b"


async def test_bind_targets_and_edits_reach_through_references_and_unions(serve, tmp_path):
    server = listing(tmp_path, TOOLS)
    reused = Tool(server["reused"], targets=["to.name"], approve=Review())
    model = calling(("either", {}), ("reused", {"to": ADA, "more": 1}))
    async with serve(agent(Tool(server["either"], bind={"name": "user"}), reused), model) as test:
        review = await test.review(run := await test.start("example", USER))
        await test.decide(review.id, "edit", by="sam", output={"more": 1, "to": {"name": "Bob"}})
        await test.result(run)
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["id"]
    sent = [json.loads(result.partition(" got ")[2]) for result in results(model)]
    assert sent == [{"name": "ada"}, {"more": 1, "to": {"name": "Bob"}}]


def test_a_reworded_schema_is_the_same_and_one_with_other_parameters_is_not():
    tool = ServerTool.read({"name": "file", "inputSchema": of({"title": TEXT | {"description": "Its title."}})})
    assert tool.takes_the_same_as(of({"title": TEXT}, title="File"))
    assert not tool.takes_the_same_as(of({}))


def test_a_reviewers_form_changes_only_what_they_changed():
    optional = {"note": TEXT, "n": {"type": "integer", "default": 5}, "labels": {"type": "array", "items": TEXT}}
    form, errors = forms.build(portable(of({"title": TEXT} | optional)), {"title": "a"}), {}
    assert (forms.read(form, {"output.title": "b"}, errors), errors) == ({"title": "b"}, {})
    assert forms.read(form, {"output.note": "c"}, errors) == {"title": "a", "note": "c"}
    assert forms.build(of({"a.b": TEXT, "a": of({"b": TEXT})}), {"a.b": "x", "a": {"b": "y"}}).kind == "json"


async def checked(monkeypatch, tmp_path, *tools):
    for name, value in {"BATONPASS_HOME": tmp_path, "BATONPASS_MODEL": "anthropic:claude-sonnet-5-5"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "only-for-tests")
    monkeypatch.setattr(checks, "load_application", lambda: Application([agent(*tools)]))
    return {check.name: check for check in await checks.run_checks(live=False, models=False)}


async def test_check_names_each_tool_that_is_left_out(monkeypatch, tmp_path):
    server = listing(tmp_path, [*TOOLS, {"name": "odata", "inputSchema": of({"$filter": TEXT})}])
    found = await checked(monkeypatch, tmp_path, server, server["remote"])
    left_out = {name.split()[1]: check for name, check in found.items() if name.startswith("tool ")}
    reasons = {name: words for name, (_, words) in UNUSABLE.items()} | {"odata": "its parameter '$filter'"}
    assert left_out.keys() == reasons.keys()
    assert all(reasons[name] in check.detail for name, check in left_out.items())
    assert [name for name, check in left_out.items() if not check.ok] == ["remote"]


async def test_check_names_a_misspelt_target_of_a_whole_server(monkeypatch, tmp_path):
    tools = [{"name": "ping", "inputSchema": {"type": "object"}}, {"name": "send", "inputSchema": of({"to": TEXT})}]
    found = await checked(monkeypatch, tmp_path, Tool(listing(tmp_path, tools), targets=["too"]))
    assert "`targets` names 'too', which is no parameter" in found["MCP tools of example"].detail
