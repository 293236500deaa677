"""AG-UI's messages and a thread's, each in the other's terms."""

import mimetypes

from ag_ui import core as ui

from batonpass.client.news import ThreadSnapshot
from batonpass.console.api.posting import MessageBody
from batonpass.console.api.uploads import Upload
from batonpass.errors import InputError
from batonpass.protocol.values import bad_name, digest, field_error
from batonpass.store.threads import ThreadCall, ThreadMessage

MAX_NEW = 20  # Messages in one request.
NOTHING = "{}"  # Stands for a tool's arguments, and for its result.


def words_of(message: ui.Message) -> str:
    if isinstance(message.content, list):
        return "\n".join(part.text for part in message.content if part.type == "text")
    return message.content if isinstance(message.content, str) else ""


def as_text(message: ThreadMessage) -> str:
    """Returns a message's text for an AG-UI snapshot, which has only the names of files."""
    return "\n".join(filter(None, [message.text, *(f"[{file.name}]" for file in message.files)]))


def thread_id(id: str) -> str:
    return digest(id) if bad_name(id) else id


def known_in(messages: list[ui.Message], now: ThreadSnapshot | None) -> dict[str, ThreadMessage]:
    """Returns the thread's copy of each message that it has, by the front end's id."""
    stored = {message.id: message for message in now.thread.messages} if now else {}
    is_users = {message.id: message.role == "user" for message in messages}
    known = {}
    for id, is_from_user in is_users.items():
        found = stored.get(id) or stored.get(digest(id))  # Release 0.2.0 stored a digest of the id.
        if found and (found.role == "user") == is_from_user:
            known[id] = found
    return known


def new_in(messages: list[ui.Message], known: set[str]) -> list[ui.UserMessage]:
    """Returns the user's messages that come after the last answer or known message.

    What comes before an answer is history, even if this thread never had it, and must not be acted
    on again.
    """
    new: list[ui.UserMessage] = []
    for message in messages:
        if message.id in known or (message.role == "assistant" and message.content):
            new = []
        elif message.role == "user":
            new.append(message)
    if len(new) > MAX_NEW:
        raise field_error({"messages": f"{len(new):,} are new, and the limit is {MAX_NEW}"})
    return new


def as_post(message: ui.UserMessage, id: str) -> MessageBody:
    parts = [] if isinstance(message.content, str) else message.content
    return MessageBody(
        id=id,
        text=words_of(message),
        files=[_upload(part) for part in parts if part.type != "text"],
    )


def _upload(part: ui.ContentPart) -> Upload:
    """Takes a file's content from the message. Nothing is fetched from a user's URL."""
    source = getattr(part, "source", None)
    if (
        isinstance(source, ui.UrlSource)
        and source.value.startswith("data:")
        and ";base64," in source.value
    ):
        kind, _, content = source.value.removeprefix("data:").partition(";base64,")
    elif isinstance(source, ui.DataSource):
        kind, content = source.mime_type, source.value
    else:
        raise InputError("A link to a file cannot be opened here. Please send the file itself.")
    metadata = part.metadata if isinstance(part.metadata, dict) else {}
    name = metadata.get("filename")
    if not name:
        suffix = mimetypes.guess_extension(kind.partition(";")[0]) or ""
        name = part.type + suffix
    return Upload(name=str(name)[-255:], base64=content)


def tool_call(id: str, tool: str) -> ui.AssistantMessage:
    call = ui.ToolCall(id=id, function=ui.FunctionCall(name=tool, arguments=NOTHING))
    return ui.AssistantMessage(id=id, tool_calls=[call])


def tool_result(id: str) -> ui.ToolMessage:
    return ui.ToolMessage(id=digest(id, "result"), tool_call_id=id, content=NOTHING)


def is_hidden(item: ThreadMessage | ThreadCall) -> bool:
    return isinstance(item, ThreadCall) and (item.is_outcome or not item.is_tool)
