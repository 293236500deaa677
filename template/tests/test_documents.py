import pytest

from batonpass.testing import ScriptedModel
from worker import app

pytestmark = pytest.mark.anyio


async def test_a_field_whose_quote_is_not_in_the_document_goes_to_a_person(harness):
    model = ScriptedModel(reader={"total": {"quote": "Total: EUR 400.", "value": 400}})
    async with harness(app, model) as test:
        file = {"name": "order.txt", "text": "Order 12 from Example Ltd. Total: EUR 40."}
        run = await test.start("documents", {"user": "ada", "file": file})
        assert "The quote for total is not in the document." in (await test.review(run)).reason
