"""A scenario's stages as pipelines, their input, and the model that their agents ask."""

import re
from datetime import timedelta

from pydantic import BaseModel

from batonpass import (
    BACK,
    END,
    Agent,
    Application,
    History,
    Mcp,
    Message,
    Parallel,
    Remote,
    Review,
    Staff,
    Task,
    Tool,
    Wait,
)
from batonpass.testing import ScriptedModel, ToolCall
from benchmarks.simulation import live, world
from benchmarks.simulation.world import Order
from tests.support.pipelines import pipeline

DEADLINE = timedelta(seconds=4)  # Of reviews and Waits.
LOOK = Tool(world.look, effect="none", local=True)
ITEMS = 5
AMOUNT, MADE_UP = 20, 25  # Of each order in the input, and what a model sometimes pays.
SERVICE = "service-{seed}"
_TIMEOUT = timedelta(seconds=20)


class Work(BaseModel):
    order: Order
    orders: list[Order]


class Brief(BaseModel):
    stage0: Work
    stage1: Work
    stage2: Work


def by_order(order: Order) -> str:
    return order.ref


def by_ref(ref: str) -> str:
    return ref


def brief(scenario, run):
    """The two runs have the same orders where `once` guards them."""
    given = {}
    for number in range(len(Brief.model_fields)):
        stage = scenario.stages[min(number, len(scenario.stages) - 1)]
        owner = "both" if (stage.inner or stage).once else run
        ref = f"{scenario.seed}/{owner}/stage{number}"
        orders = [Order(ref=f"{ref}/item{item}", amount=AMOUNT) for item in range(ITEMS)]
        given[f"stage{number}"] = Work(order=Order(ref=f"{ref}/order", amount=AMOUNT), orders=orders)
    return Brief(**given).model_dump()


class Builder:
    def __init__(self, scenario, mcp_url):
        self.scenario, self.mcp = scenario, Mcp("bank", url=mcp_url)

    def application(self, version=0):
        """Each version has other instructions, and a state more or less."""
        states, names = {}, [f"stage{number}" for number in range(len(self.scenario.stages))]
        last = "added" if version % 2 else END
        for name, stage, then in zip(names, self.scenario.stages, [*names[1:], last], strict=True):
            states |= self._states(name, stage, f"input.{name}", then, version)
        if version % 2:
            states["added"] = Task(world.look, sees=["input.stage0.order"], effect="none", then=END)
        return Application([pipeline(states, input=Brief, name="main")], activities=[world.look])

    def _states(self, name, stage, work, then, version):
        if stage.kind == "chat":
            wait = Wait(Message, timeout=DEADLINE, on_timeout=then, then=f"{name}_hear")
            return {name: wait, f"{name}_hear": Task(world.hear, sees=[f"{name}.text"], then=name)}
        if stage.kind == "live":
            return self._live_chat(name, stage, work, then, version)
        if stage.kind == "own_agent":
            return {name: Task(world.own_agent, sees=[f"{work}.order"], effect="idempotent", then=then)}
        if stage.kind == "task":
            return {name: Task(**self._call(stage, then), sees=[f"{work}.order"], then=then)}
        if stage.kind == "fan_out":
            branch = Task(**self._call(stage, then), sees=["item"])
            return {name: Parallel({f"{name}_one": branch}, each=f"{work}.orders", limit=ITEMS - 1, then=then)}
        if stage.kind == "agent":
            tools = [Tool(**self._call(stage, None)), world.ship]
        else:
            child = pipeline(self._states("inner", stage.inner, "input", END, version), input=Work, name=f"of_{name}")
            if stage.kind == "child":
                return {name: Task(child, sees=[work], on_failure=then, then=then)}
            tools = [child]
        tools.append(LOOK)
        return {name: Agent(f"Version {version}.", output=str, sees=[work], tools=tools, then=then)}

    def _live_chat(self, name, stage, work, then, version):
        talk = History(user=["reply.text"], assistant=["front", "billing"])
        shared = {"output": str, "history": talk, "stream": True, "then": "reply"}
        tools = [Tool(**self._call(stage, None)), LOOK]
        return {
            name: Task(world.look, sees=[f"{work}.order"], effect="none", then="front"),
            "front": Agent(f"Version {version}.", handoffs=["billing", "people"], tools=[LOOK], **shared),
            "billing": Agent(f"Version {version}.", handoffs=["front", "people"], tools=tools, **shared),
            "people": Staff(then="reply"),
            "reply": Wait(Message, live=True, timeout=1.5 * DEADLINE, on_timeout=then, then=BACK),
        }

    def _call(self, stage, rejected):
        """The options of a Task or, if nothing is `rejected`, of a tool."""
        takes_fields = stage.callee == "mcp" or (stage.callee == "remote" and rejected is None)
        options = {"activity": self._callee(stage), "timeout": _TIMEOUT}
        if self.scenario.has_targets and takes_fields:
            options["targets"] = ["ref", "amount"]
        elif self.scenario.has_targets:
            order = "argument_1" if stage.callee == "remote" else "order"
            options["targets"] = [f"{order}.ref", f"{order}.amount"]
        if stage.idempotent:
            options["effect"] = "idempotent"
        if stage.once:
            options["once"] = by_ref if takes_fields else by_order
        if stage.limited:
            options["service"] = SERVICE.format(seed=self.scenario.seed)
        if stage.approve == "always":
            options["approve"] = Review(rejected=rejected)
        elif stage.approve != "never":
            options["approve"] = Review(rejected=rejected, deadline=DEADLINE, on_deadline=stage.approve)
        return options

    def _callee(self, stage):
        if stage.callee == "mcp":
            return self.mcp["pay"]
        if stage.callee == "remote":
            return Remote("pay_keyed" if stage.idempotent else "pay", task_queue=world.BANK, takes=Order, returns=str)
        if stage.callee == "workflow":
            return world.PayKeyed if stage.idempotent else world.Pay
        return world.pay_keyed if stage.idempotent else world.pay


def model():
    return ScriptedModel(
        dict.fromkeys(["stage0", "stage1", "stage2", "inner"], _reply), front=live.reply, billing=live.reply
    )


def _reply(request):
    """It makes the calls that its mood suggests. As a real model would, it repeats a call that failed, once."""
    ref = re.search(r'"([^"]+/order)"', request.turns[0].text)[1]
    log, results = world.log_of(ref), [turn for turn in request.turns if turn.role == "tool"]
    for turn in results:
        receipt = re.match("(pay|ship|look) ", turn.text)
        if receipt and not turn.calls[0].tool.startswith((receipt[1], "of_")):
            log.wrong_results.append(f"{turn.calls[0].tool} was answered with {turn.text}")
    failures = [turn for turn in results if "The tool failed" in turn.text]
    if len(failures) == 1 and failures[0] is results[-1] and not failures[0].calls[0].tool.startswith("of_"):
        return ToolCall(failures[0].calls[0].tool, failures[0].calls[0].arguments)
    called = {turn.calls[0].tool for turn in results}
    mood = int(ref.partition("/")[0]) + log.mood
    for tool in _intentions(request.tools, mood):
        if tool.name not in called:
            return ToolCall(tool.name, _arguments(tool, ref, mood))
    return "Done."


def _intentions(tools, mood):
    main, *others = tools
    return [[main], [others[-1], main], [others[0], main], [main, *others]][mood % 4]


def _arguments(tool, ref, mood):
    amount = MADE_UP if mood % 5 == 4 else AMOUNT
    order, takes = {"ref": ref, "amount": amount}, tool.parameters["properties"]
    if "orders" in takes:
        stage = ref.rpartition("/")[0]
        return {"order": order, "orders": [{"ref": f"{stage}/item{item}", "amount": AMOUNT} for item in range(ITEMS)]}
    return {"order": order} if "order" in takes else order
