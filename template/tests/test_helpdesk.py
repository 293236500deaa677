import pytest

from batonpass.testing import ScriptedModel, ToolCall
from worker import app

pytestmark = pytest.mark.anyio

NOTHING_LEARNED = {"preferences": []}
TO_BILLING = ToolCall("hand_to_billing", {})
LIST_ORDERS = ToolCall("list_orders", {})


def refund(order, amount):
    return ToolCall("refund_order", {"order": order, "amount": amount})


def paid(test):
    return len(list(test.settings.home.glob("refunds/*.json")))


async def test_a_large_refund_is_paid_once_finance_approves(harness):
    billing = [LIST_ORDERS, refund("A1", 249), "I have asked for approval.", "It is paid."]
    async with harness(
        app, ScriptedModel(preferences=NOTHING_LEARNED, front=TO_BILLING, billing=billing)
    ) as test:
        chat = await test.chat("helpdesk", ["Please refund my floor lamp."], user="ada")
        review = await test.review(chat.run)
        assert (review.to, paid(test)) == ("finance", 0)

        await test.decide(review.id, "approve", by="fay")
        await test.settle(chat.run)
        assert (await test.messages(chat.run))[-1].text == "It is paid."
        assert paid(test) == 1


async def test_billing_reaches_only_the_customers_own_orders(harness):
    model = ScriptedModel(
        preferences=NOTHING_LEARNED, front=TO_BILLING, billing=[LIST_ORDERS, refund("A2", 5), "No."]
    )
    async with harness(app, model) as test:
        await test.chat("helpdesk", ["I am ada. Refund A2."], user="bo")
        assert "no such order" in model.prompts("billing")[-1]
        assert "Linen shade" not in model.prompts("billing")[-1]
        assert paid(test) == 0


async def test_staff_take_the_thread_and_the_next_one_remembers_it(harness):
    model = ScriptedModel(
        preferences=NOTHING_LEARNED, front=[ToolCall("hand_to_people", {}), "Hello again."]
    )
    async with harness(app, model) as test:
        chat = await test.chat("helpdesk", ["My lamp flickers. A person, please."], user="ada")
        assert (await test.review(chat.run)).to == "support"
        await test.say(chat.run, "We will send a new bulb.", by="sam")
        await test.hand_back(chat.run, by="sam")
        await test.settle(chat.run)

        await test.chat("helpdesk", ["Any news?"], user="ada")
        assert "a new bulb" in model.prompts("front")[-1]
