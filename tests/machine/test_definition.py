"""A wrong machine is refused when it is defined, with the reason."""

from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel
from temporalio import activity

from batonpass import (
    END,
    Agent,
    Application,
    Default,
    Loop,
    Machine,
    MachineError,
    Message,
    Parallel,
    Review,
    Route,
    Settings,
    Task,
    Wait,
)
from batonpass.machine.compile.graph import mermaid
from batonpass.machine.compile.typecheck import fits
from tests.support.pipelines import Answer, Ask, pipeline


class Verdict(BaseModel):
    verdict: Literal["accept", "revise"]
    amount: int


def agent(then=END, output=Answer, **options):
    return Agent("Answer.", output=output, then=then, **options)


def shout(answer: Answer) -> str:
    return answer.text.upper()


def count(number: int) -> int:
    return number


def text_of(input: Ask) -> str:
    return input.text


def misspelt(answer: Answer, inptu: Ask) -> bool:
    return True


def anywhere(answer: Answer) -> str:
    return "a"


def nowhere(answer: Answer) -> Literal["end", "b"]:
    return "b"


class Shop:
    def sell(self, answer: Answer) -> None: ...


HOUR = timedelta(hours=1)
WRONG = {
    "leads to 'writter', which is no state. Did you mean 'writer'": lambda: {"a": agent("writter"), "writer": agent()},
    "'b' cannot be reached": lambda: {"a": agent(), "b": agent()},
    "no way to END from 'a', 'b'": lambda: {"a": agent("b"), "b": agent("a")},
    "no way to END from 'a'": lambda: {"a": agent("a", review=Review(rejected="rejected"))},
    "'a' reads 'b', which cannot have run": lambda: {"a": agent("b", sees=["b?"]), "b": agent()},
    "may have no output by then. Write 'a?'": lambda: {"a": agent("b", on_failure="skip"), "b": agent(sees=["a"])},
    "reads 'inptu', which is not a state. Did you mean 'input'": lambda: {"a": agent(sees=["inptu"])},
    "Ask has no field 'txet'. Did you mean 'text'": lambda: {"a": agent(sees=["input.txet"])},
    "no target for `verdict` = 'revise'": lambda: {"a": agent(Route("verdict", accept=END), Verdict)},
    "`verdict` is never 'acept'": lambda: {"a": agent(Route("verdict", acept=END, revise=END), Verdict)},
    "Verdict has no field 'verdct'": lambda: {"a": agent(Route("verdct", accept=END, revise=END), Verdict)},
    "`anywhere` can be anything": lambda: {"a": agent(Route(anywhere, a=END))},
    "leads to 'b', which is no state": lambda: {"a": agent(Route(nowhere))},
    "no option 'tiemout'. Did you mean 'timeout'": lambda: {"a": agent(tiemout=HOUR)},
    "Review has no option 'bellow'": lambda: {"a": agent(review=Review(bellow=0.5))},
    "valid timedelta": lambda: {"a": agent(timeout=180)},
    "less than or equal to 1": lambda: {"a": agent(review=Review(below=70))},
    "Agent(sees='input')": lambda: {"a": agent(sees="input")},
    "say what follows it": lambda: {"a": agent(None)},
    "does not take the 0 argument": lambda: {"a": Task(shout, then=END)},
    "wants Answer as `answer`, but 'a' gives Verdict": lambda: {
        "a": agent("b", Verdict),
        "b": Task(shout, sees=["a"], then=END),
    },
    "wants int as `number`, but 'text_of' gives str": lambda: {"a": Task(count, args=text_of, then=END)},
    "takes `inptu`, which names no state": lambda: {"a": agent(review=Review(when=misspelt))},
    "Write it with `def`": lambda: {"a": agent(review=Review(when=lambda answer: True))},
    "output has a confidence": lambda: {"a": Task(text_of, sees=["input"], approve=Review(below=0.5), then=END)},
    "its Default is not a Answer: text": lambda: {"a": agent(on_failure=Default({}))},
    "leads to 'skpi'": lambda: {"a": agent(on_failure="skpi")},
    "`on_timeout` and a Wait": lambda: {"a": Wait(Message, timeout=HOUR, then=END)},
    "before the deadline": lambda: {"a": agent(review=Review(remind=HOUR, deadline=HOUR))},
    "`each` needs a list": lambda: {"a": Parallel({"b": agent(None)}, each="input.text", then=END)},
    "a branch has no `then`": lambda: {"a": Parallel({"b": agent()}, then=END)},
    "that name is reserved": lambda: {"input": agent()},
    "use up to 48 letters": lambda: {"two words": agent()},
    "at least one state": dict,
}


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_machine_is_refused_with_its_reason(reason):
    with pytest.raises(MachineError) as refusal:
        Machine(input=Ask, states=WRONG[reason]())
    assert reason in str(refusal.value)


def test_a_method_without_its_object_is_reported_before_the_worker_starts(tmp_path):
    selling = pipeline({"a": agent("b"), "b": Task(Shop.sell, sees=["a"], then=END)})
    with pytest.raises(MachineError, match=r"Add a Shop\(...\)"):
        Application([selling]).plugin(Settings(home=tmp_path))


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        (Ask, Answer, True),
        (Answer, Verdict, False),
        (int, float, True),
        (str | None, str, False),
        (list[str], list[int], False),
        (Answer, dict, True),
        (Literal["a"], str, True),
        (str, Literal["a"], False),
    ],
)
def test_types_fit_as_their_json_does(given, wanted, expected):
    assert fits(given, wanted) is expected


def test_the_drawing_has_every_edge_and_keeps_labels_as_text():
    route = Route("text", {'say "hi"': Loop("a", times=2, otherwise=END)}, otherwise=END)
    assert mermaid(Machine(input=Ask, states={"a": agent(route)}).plan).splitlines()[3:] == [
        '    s_a -->|"say #34;hi#34; (up to 2 times)"| s_a',
        '    s_a -->|"say #34;hi#34; (after that)"| s_end',
        '    s_a -->|"otherwise"| s_end',
    ]


def test_two_functions_of_one_name_are_both_named():
    @activity.defn(name="refund")
    def repay() -> str: ...

    @activity.defn
    def refund() -> str: ...

    with pytest.raises(MachineError, match=r"named 'refund': .*\.repay and .*\.refund\. Rename one"):
        Machine(input=Message, states={"a": Task(repay, sees=[], then="b"), "b": Task(refund, sees=[], then=END)})
