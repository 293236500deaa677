"""Providers' errors, sorted by what should happen next."""

import re

from pydantic_ai import exceptions

from batonpass.errors import SetupError
from batonpass.models.base import CallError
from batonpass.models.hosted.transport import ReplyTooLargeError
from batonpass.protocol.values import gist, pick

DEFAULT_PAUSE = 5.0
_MESSAGES = (["message"], ["error", "message"], ["Error", "Message"])
_EXTRAS = ("anthropic", "bedrock", "google", "groq")


def sort_error(error: Exception, model: str) -> CallError:
    status, message = getattr(error, "status_code", None), _in_words(error, model)
    cause: BaseException | None = error
    # An SDK takes it for a broken connection.
    while cause and not isinstance(cause, ReplyTooLargeError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return CallError("reply_too_large", f"{model}: {cause}.", transient=False)
    if isinstance(error, exceptions.ContentFilterError):
        return CallError("model_refused", message, transient=False)
    if (
        isinstance(error, exceptions.ModelContextWindowExceededError)
        or status == 413
        or _never_fits(status, message)
    ):
        return CallError(
            "request_too_large", f"Lower the agent's `prompt_tokens`. {message}", transient=False
        )
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == 402:
        return CallError("quota_exceeded", message, transient=False)
    if status == 429 or isinstance(error, exceptions.ModelRateLimitError):
        asked = getattr(error, "retry_after", None)
        return CallError(
            "rate_limited", message, transient=True, pause=max(asked or DEFAULT_PAUSE, 0.1)
        )
    if status in (401, 403) or isinstance(error, exceptions.ModelAuthenticationError):
        return CallError("key_refused", message, transient=False)
    rejected = isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError)
    if rejected or (status and 400 <= status < 500 and status not in (408, 409, 425)):
        return CallError("bad_request", message, transient=False)
    return CallError("model_unavailable", message, transient=True)


def _in_words(error: Exception, model: str) -> str:
    """The provider's own sentence, without the JSON around it."""
    if not isinstance(error, exceptions.ModelHTTPError):
        return f"{model}: {str(error)[:1500] or type(error).__name__}"
    said = next(filter(None, (pick(error.body, path) for path in _MESSAGES)), error.body)
    return f"The model {model} answered {error.status_code}. {gist(said, 1500)}".strip()


def _never_fits(status: int | None, message: str) -> bool:
    """A request above a whole minute's allowance of tokens gets the same status as one that can
    wait.
    """
    sizes = re.search(r"Limit:? (\d+),.{0,40}Requested:? ~?(\d+)", message)
    return status == 429 and (
        "request too large" in message.lower() or bool(sizes and int(sizes[2]) > int(sizes[1]))
    )


def setup_error(error: Exception, model: str) -> SetupError:
    """Pydantic AI's own advice is for people who write its agents."""
    if isinstance(error, ImportError):
        advice = _how_to_install(error)
    elif str(error).startswith("Unknown"):
        advice = f"{error}. A model is `local`, `local:REPO_OR_FOLDER`, or a Pydantic AI name like `openai:NAME`."
    elif variable := re.search(
        r"\b[A-Z]+(_[A-Z]+)+\b", "AWS_DEFAULT_REGION" if "region_name" in str(error) else str(error)
    ):
        advice = f"Set {variable[0]}."
    else:
        advice = str(error)
    return SetupError(f"Cannot use the model {model!r}. {advice}")


def _how_to_install(error: ImportError) -> str:
    """An extra is not always named after its provider: Vertex needs `google`."""
    named = re.search(r"pydantic-ai-slim\[([\w-]+)\]", str(error))
    if named is None:
        return str(error)
    if named[1] in _EXTRAS:
        return f"Install batonpass with the `{named[1]}` extra."
    return f"Install {named[0]}."
