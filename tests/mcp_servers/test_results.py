"""Each kind of content in a result reaches the model."""

from base64 import b64encode

import pytest

from batonpass import Tool
from batonpass.models.base import CallError
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.mcp_servers import agent, awkward, calling, results, results_in
from tests.support.pipelines import ADA, OK

PNG = b64encode(b"\x89PNG and so on").decode()
PICTURE = {"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]}
SAID = {"type": "text", "text": "Downloaded."}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "repo://acme/contents/prices.csv"} | fields}


SHOWN = [
    ({"content": [SAID, resource(text='print("hi")\nexit()')]}, 'prices.csv"}]\nprint("hi")\nexit()'),
    ({"content": [resource(blob=b64encode(b"item,price\nlamp,30").decode())]}, "lamp"),
    ({"content": [resource(text="body")], "structuredContent": {"sha": "abc"}}, 'body\n{"sha":"abc"}'),
    ({"content": [{"type": "resource_link", "uri": "file:///a.txt", "name": "a"}]}, "file:///a.txt"),
    ({"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]}, "cannot be shown to you. audio-1"),
    ({"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}, "image-1.png is damaged"),
    ({"content": [{"type": "image", "data": "!", "mimeType": "image/png"}]}, "A file that could not be kept"),
    ({"content": [resource(text="No such branch.")], "isError": True}, "No such branch."),
    ({"structuredContent": {"total": 3}}, '{"total":3}'),
]


async def test_every_kind_of_content_is_shown(serve):
    answers = [*(answer for answer, _ in SHOWN), {"content": [{"type": "text", "text": ""}]}]
    model = calling(*(("answer", answer) for answer in answers))
    async with serve(agent(Tool(awkward(), effect="none"), max_calls=20), model) as test:
        await test.result(await test.start("example", ADA))
    *shown, empty = results(model)
    for result, (_, words) in zip(shown, SHOWN, strict=True):
        assert words in result
    assert empty == ""


@pytest.mark.parametrize(("attach", "words"), [(True, "your provider did not take them"), (False, "cannot see images")])
async def test_a_model_that_cannot_see_a_picture_is_told_so_and_goes_on(serve, attach, words):
    def blind(request):
        if any(turn.attachments for turn in request.turns):
            raise CallError("bad_request", "Images are not supported.", transient=False)
        return OK if results_in(request) else ToolCall("answer", PICTURE)

    async with serve(agent(awkward()), model := ScriptedModel(agent=blind), settings={"attach_files": attach}) as test:
        assert (await test.result(await test.start("example", ADA))).output == OK
    assert words in results(model)[0]
