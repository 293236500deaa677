"""Whether a reply is all that the model said, and whether the model read all that it was sent."""

import re

from pydantic_ai.messages import ModelResponse

from batonpass.models.base import Request

# Finish reasons that Pydantic AI has no name for: of gateways, of vLLM, and of Gemini.
_BROKEN_OFF = ("error", "abort", "OTHER")
# This many characters fit the smallest context that Ollama has had by default: 2,048 tokens.
_ALWAYS_FITS = 4000
_MOST_CHARACTERS_PER_TOKEN = 6  # English has between four and five.


def broke_off(response: ModelResponse, *, streamed: bool, closed: bool, speaks_chat: bool) -> bool:
    """Whether a reply lacks the ending that its protocol gives a whole one.

    `closed` says that a stream's last event came, and `speaks_chat` that the protocol is Chat
    Completions.
    """
    stated = (response.provider_details or {}).get("finish_reason")
    if response.finish_reason == "content_filter":
        return False
    if response.state != "complete" or stated in _BROKEN_OFF:
        return True
    if response.finish_reason == "error":
        # Groq quotes a call whose arguments do not fit. That, like an empty reply, counts as a
        # whole but wrong answer, so that the model can be told and asked again.
        is_quoted_call = response.provider_name == "groq" and bool(response.tool_calls)
        return bool(response.parts) and not is_quoted_call
    if not streamed or stated or closed:
        return False
    # For Chat Completions, Pydantic AI makes up a finish reason, so having one proves nothing.
    return speaks_chat or response.finish_reason is None


def fills_a_context(tokens: int) -> bool:
    """Whether this is a count of tokens that Ollama reports for a prompt that it has cut.

    That is a whole context, or half of one and a few more.
    """
    # People set a context's size to a multiple of 500 or 512.
    return tokens >= 999 and any((tokens + 1) % step <= 4 for step in (500, 512))


def read_too_little(request: Request, tokens: int) -> bool:
    """Whether the count of tokens is lower than any tokenizer would make of the whole request."""
    # Shorten each run of one character, since a whole line of dashes can be one token.
    text = re.sub(r"(.)\1{2,}", r"\1\1", request.text, flags=re.DOTALL)
    return len(text) > _ALWAYS_FITS and 0 < tokens < len(text) / _MOST_CHARACTERS_PER_TOKEN
