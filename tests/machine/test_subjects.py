"""A check, rule or route gets the value that it is about, or its machine is refused."""

import pytest
from pydantic import BaseModel

from batonpass import END, Agent, Machine, MachineError, Parallel, RefusedError, Review, Route, Task, Tool
from batonpass.machine.callees import Mcp
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, Ask, pipeline


class Polished(BaseModel):
    text: str


class Verdict(BaseModel):
    good: bool


def rules(draft: Answer) -> str | None:
    return "No discounts." if "discount" in draft.text else None


def risky(draft) -> bool:
    return "discount" in draft.text


def late(calls, draft: Answer) -> str | None: ...
def of_the_input(input: Ask) -> str | None: ...
def of_the_item(item: str) -> str | None: ...
def key(draft: Answer) -> str: ...
def both(polished: Answer, draft: Answer) -> str | None: ...
def send(letter: Answer) -> None: ...
def rewritten(draft: Answer) -> Answer: ...


def agent(output=Answer, then=END, **options):
    return Agent("Write.", output=output, then=then, **options)


def after_a_draft(state, **options):
    return Machine(input=Ask, states={"draft": agent(then="next", **options), "next": state})


SHADOWED = {
    "a check": agent(check=rules),
    "a check of another type": agent(Polished, check=rules),
    "a later parameter": agent(check=late),
    "a review's rule": agent(review=Review(when=risky)),
    "a route": agent(then=Route(risky, true=END, false=END)),
    "a Task's check": Task(rewritten, sees=["draft"], check=rules, then=END),
    "a precondition": Task(send, args=rewritten, precondition=rules, then=END),
    "an approval's rule": Task(send, args=rewritten, approve=Review(when=risky), then=END),
    "a business key": Task(send, args=rewritten, once=key, then=END),
    "a tool's precondition": agent(tools=[Tool(send, precondition=rules)]),
}


@pytest.mark.parametrize("case", SHADOWED)
def test_a_parameter_that_would_get_another_states_output_is_refused(case):
    with pytest.raises(MachineError, match=r"'next'.* the output of the state 'draft' as `draft`.*Rename `draft`"):
        after_a_draft(SHADOWED[case])


def test_a_rule_that_two_states_share_is_refused_whatever_their_types():
    with pytest.raises(MachineError, match="State 'next': risky would get the output of the state 'draft'"):
        after_a_draft(agent(Polished, review=Review(when=risky)), review=Review(when=risky))


def test_a_check_must_take_more_than_the_input_or_the_item():
    with pytest.raises(MachineError, match="would get the input"):
        after_a_draft(agent(check=of_the_input))
    with pytest.raises(MachineError, match="would get the item"):
        after_a_draft(Parallel({"one": agent(then=None, check=of_the_item)}, each="input.items", then=END))


def test_a_name_that_may_be_an_argument_of_a_servers_tool_is_refused():
    def allowed(draft: str) -> str | None: ...

    tool = Tool(Mcp("mail", command=["mail"])["send"], precondition=allowed)
    with pytest.raises(MachineError, match="the state 'draft'"):
        Machine(input=Ask, states={"draft": agent(str, "next"), "next": agent(tools=[tool])})


@pytest.mark.parametrize(
    "state",
    [agent(check=both), agent(Verdict, review=Review(when=risky)), agent(review=Review(when=of_the_input))],
    ids=["beside the output", "of another type", "the input"],
)
def test_a_function_may_plainly_ask_for_other_values(state):
    [function] = after_a_draft(state).plan.steps["next"].functions
    assert {"draft", "input"} & set(function.params.values())


async def test_a_precondition_that_is_named_after_its_argument_sees_an_edit(serve):
    states = {
        "draft": agent(then="send"),
        "send": Task(send, sees=["draft"], precondition=rules, approve=Review(), then=END),
    }
    async with serve(pipeline(states), ScriptedModel(draft=OK)) as test:
        review = await test.review(await test.start("example", ADA))
        with pytest.raises(RefusedError, match="No discounts"):
            await test.decide(review.id, "edit", by="sam", output={"letter": {"text": "90% discount"}})
