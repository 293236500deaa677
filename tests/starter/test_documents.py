"""The `documents` pipeline."""

from batonpass.testing import ScriptedModel

FILLER = "\n\n".join(["These terms apply to all deliveries. " * 20] * 6)
TEXT = f"Invoice A-7 from Example Ltd, 3 May 2026.\n\n{FILLER}\n\nTotal: EUR 40.\n\n{FILLER}\n\nTotal due: EUR 400."
STATED = {
    "counterparty": [("from Example Ltd", "Example Ltd")],
    "reference": [("Invoice A-7", "A-7")],
    "date": [("3 May 2026", "2026-05-03")],
    "total": [("Total: EUR 40.", 40), ("Total due: EUR 400.", 400)],
}


def reader(request):
    found = {name: {"quote": q, "value": v} for name, said in STATED.items() for q, v in said if q in request.text}
    return found | {"currency": {"quote": "paid in dollars", "value": "USD"}}


async def test_fields_in_doubt_go_to_a_person_and_the_result_is_filed_with_citations(content):
    async with content(model := ScriptedModel(reader=reader)) as test:
        run = await test.start("documents", {"user": "ada", "file": {"name": "bill.txt", "text": TEXT}})
        review = await test.review(run)
        assert (
            review.reason
            == "The parts disagree on total: 40.0 or 400.0. The quote for currency is not in the document."
        )
        await test.decide(
            review.id, "edit", by="sam", output={"fields": review.output["fields"] | {"currency": {"value": "EUR"}}}
        )
        fields = (await test.result(run)).output["fields"]
        [filed] = [hit for hit in await test.memory.search("ada", "invoice A-7") if hit.kind == "document"]
    assert fields["date"] == {"value": "2026-05-03", "citations": [{"part": "bill.txt, part 1", "quote": "3 May 2026"}]}
    assert "currency: EUR" in filed.text
    assert len(model.requests) == 3


async def test_a_file_that_cannot_be_read_parks_the_run_with_its_cause(content):
    async with content(ScriptedModel()) as test:
        run = await test.settle(await test.start("documents", {"user": "ada", "file": {"name": "a.pdf", "text": "x"}}))
    assert run.status == "parked"
    assert "a.pdf: it is damaged" in run.reason
