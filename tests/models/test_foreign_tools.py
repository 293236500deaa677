"""What MCP servers list and return, as each provider is sent it."""

import json
from base64 import b64encode, urlsafe_b64encode

from batonpass.machine.compile.calls import tool_name
from batonpass.models.base import Attachment, Request, ToolCall, ToolSpec, Turn
from batonpass.models.hosted.model import HostedModel
from batonpass.protocol.portable import portable
from tests.support.foreign_schemas import SCHEMAS, TEXT, of

PICTURE = b"\x89PNG and so on"


async def test_every_provider_takes_every_tool_or_does_without_it(provider):
    tools = [ToolSpec(name, "A tool.", portable(schema)) for name, (schema, *_) in SCHEMAS.items()]
    tools += [ToolSpec(tool_name(name), "A tool.", of({})) for name in ("搜索", "2fa", "-x")]
    tools.append(ToolSpec("odata", "A tool.", of({"$filter": TEXT})))
    await HostedModel(provider.model).ask(Request("agent", "Go.", (Turn("user", "Hi."),), None, tuple(tools)))
    left_out = {tool.name for tool in tools} - set(provider.asked[0].tools)
    assert left_out == ({"odata"} if "claude" in provider.model else set())


async def test_a_picture_and_an_empty_text_reach_every_provider(provider):
    calls = ToolCall("look", {}, "call_1"), ToolCall("look", {"at": 2}, "call_2")
    returned = Turn("tool", "", calls[:1]), Turn("tool", "A chart.", calls[1:], (Attachment("image/png", PICTURE),))
    turns = Turn("user", "Hi."), Turn("assistant", calls=calls), *returned
    await HostedModel(provider.model).ask(Request("agent", "Go.", turns, None, (ToolSpec("look", "Look.", of({})),)))
    sent = json.dumps(provider.asked[0].body)
    assert b64encode(PICTURE).decode() in sent or urlsafe_b64encode(PICTURE).decode() in sent
