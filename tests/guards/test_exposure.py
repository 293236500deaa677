"""`audit` lists the ways from strangers' text to an effect."""

from pydantic import BaseModel

from batonpass import END, Agent, Parallel, Review, Route, Task, Tool
from batonpass.insight.exposure import ways
from tests.guards.office import Office, assistant
from tests.support.pipelines import Answer, Ask, pipeline


class Verdict(BaseModel):
    text: str
    is_sure: bool


async def browse(url: str) -> dict[str, str]:
    """Reads a URL."""


def listed(states, **children):
    found = ways(pipeline(states).machine.plan, {name: child.machine.plan for name, child in children.items()})
    return {" > ".join([way.source, *way.through, way.reaches]): way.guards for way in found}


def test_an_agents_own_review_does_not_guard_its_tools_and_a_url_can_carry_data_out():
    agent = assistant(Tool(Office.send, bind={"text": "user"}), tools=[Tool(browse, effect="none")], review=Review())
    on_send = ["targets: none is named, so only mail addresses and URLs", "bound: text"]
    assert listed({"a": agent}) == {
        "a.fetch > a > a.send": on_send,
        "a.fetch > a > a.browse": [],
        "a.browse > a > a.send": on_send,
        "a.browse > a > a.browse": [],
    }


def test_a_reviewed_way_does_not_hide_a_longer_one_with_no_guard():
    states = {
        "page": Task(Office.fetch, sees=["input.text"], effect="none", outside=True, then="short"),
        "short": Agent("Go.", output=Answer, sees=["page"], review=Review(), then="long"),
        "long": Agent("Go.", output=Answer, sees=["page"], then="longer"),
        "longer": Agent("Go.", output=Answer, sees=["long"], then="send"),
        "send": Task(Office.send, sees=["short.text", "longer.text"], then="unrelated"),
        "unrelated": Task(Office.send, sees=["input.text"], then=END),
    }
    assert listed(states) == {"page > long > longer > send": []}


def test_a_way_leads_through_a_route_a_branch_and_a_child():
    sending = Task(Office.send, sees=["input.text"], targets=["to"], approve=Review(), then=END)
    child = pipeline({"send": sending}, input=Ask, name="child")
    reading = Task(Office.fetch, sees=["item"], effect="none", outside=True)
    states = {
        "pages": Parallel({"page": reading}, each="input.items", then="judge"),
        "judge": Agent("Go.", output=Verdict, sees=["pages"], then=Route("is_sure", true="act", false=END)),
        "act": Task(child, sees=["input"], then=END),
    }
    way = "page > pages > judge > act > act/input > act/send"
    assert listed(states, child=child) == {way: ["targets: to", "approval: always"]}
