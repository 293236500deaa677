"""A business key outlives the name of its function."""

from uuid import uuid4

import pytest

from batonpass import END, Application, Message, Task, Wait
from tests.support.downgrading import as_the_last_release_left_it
from tests.support.pipelines import ADA, pipeline


class Shop:
    def __init__(self):
        self.done = []

    def refund(self, order: str) -> str:
        self.done.append(("refund", order))
        return "refunded"

    def pay_back(self, order: str) -> str:
        self.done.append(("pay_back", order))
        return "paid back"


def order_id(order: str) -> str:
    return order


def application(shop, *functions):
    names = [f"step{number}" for number in range(len(functions))]
    states = {"go": Wait(Message, then=names[0])}
    for name, function, then in zip(names, functions, [*names[1:], END], strict=True):
        states[name] = Task(function, sees=["go.text"], once=order_id, then=then)
    return Application([pipeline(states)], activities=[shop.refund, shop.pay_back])


async def order(test, id):
    return await test.settle(await test.start("example", ADA, message={"text": id}))


@pytest.mark.parametrize("upgraded", [False, True])
async def test_a_person_is_asked_when_the_key_is_known_under_a_name_that_is_gone(serve, settings, upgraded):
    shop, chosen = Shop(), {"home": settings.home, "database_url": settings.database_url}
    async with serve(application(shop, Shop.refund), settings=chosen) as test:
        for id in ("A1", "B2"):
            await order(test, id)
        if upgraded:
            await test.database.write(as_the_last_release_left_it)
    async with serve(application(shop, Shop.pay_back), settings=chosen) as test:
        review = await test.review((await order(test, "A1")).id)
        assert (review.kind, "'Shop.refund'" in review.reason) == ("effect", True)
        await test.decide(review.id, "edit", by="sam", output="refunded")
        await test.result(review.run)
        await test.decide((await test.review((again := await order(test, "B2")).id)).id, "approve", by="sam")
        await test.result(again.id)
        assert [(await order(test, id)).status for id in ("A1", "B2", "C3")] == ["done"] * 3
    assert shop.done == [("refund", "A1"), ("refund", "B2"), ("pay_back", "B2"), ("pay_back", "C3")]


async def test_an_old_run_does_not_repeat_what_the_new_name_has_done(serve, tmp_path):
    shop, chosen = Shop(), {"home": tmp_path, "task_queue": uuid4().hex}
    async with serve(application(shop, Shop.refund), settings=chosen) as test:
        await test.settle(old := await test.start("example", ADA))
    async with serve(application(shop, Shop.pay_back), settings=chosen) as test:
        await order(test, "A1")
        await test.send(old, {"text": "A1"})
        assert "'Shop.pay_back'" in (await test.review(old)).reason
    assert shop.done == [("pay_back", "A1")]


async def test_functions_that_are_both_in_use_share_no_keys(serve, tmp_path):
    async with serve(application(shop := Shop(), Shop.refund, Shop.pay_back)) as test:
        assert (await order(test, "A1")).status == "done"
    async with (
        serve(application(shop, Shop.refund), settings={"home": tmp_path}) as one,
        serve(application(shop, Shop.pay_back), settings={"home": tmp_path}) as another,
    ):
        assert [(await order(test, "B2")).status for test in (one, another)] == ["done", "done"]
