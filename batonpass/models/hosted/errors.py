"""Providers' errors, sorted by what should happen next."""

import re

from pydantic_ai import exceptions

from batonpass.errors import SetupError
from batonpass.models.base import CallError
from batonpass.models.hosted.transport import ReplyTooLargeError
from batonpass.protocol.values import gist, pick

DEFAULT_PAUSE = 5.0
_MESSAGE_PATHS = (["message"], ["error", "message"], ["Error", "Message"])
_EXTRAS = ("anthropic", "bedrock", "google", "groq")
_RETRYABLE_4XX = (408, 409, 425)  # Request Timeout, Conflict and Too Early.


def sort_error(error: Exception, model: str) -> CallError:
    status = getattr(error, "status_code", None)
    message = _in_words(error, model)
    if too_large := _reply_too_large(error):
        return CallError("reply_too_large", f"{model}: {too_large}.", transient=False)
    if isinstance(error, exceptions.ContentFilterError):
        return CallError("model_refused", message, transient=False)
    over_context = isinstance(error, exceptions.ModelContextWindowExceededError)
    if over_context or status == 413 or _never_fits(status, message):
        return CallError(
            "request_too_large", f"Lower the agent's `prompt_tokens`. {message}", transient=False
        )
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == 402:
        return CallError("quota_exceeded", message, transient=False)
    if status == 429 or isinstance(error, exceptions.ModelRateLimitError):
        pause = getattr(error, "retry_after", None) or DEFAULT_PAUSE
        return CallError("rate_limited", message, transient=True, pause=max(pause, 0.1))
    if status in (401, 403) or isinstance(error, exceptions.ModelAuthenticationError):
        return CallError("key_refused", message, transient=False)
    rejected = isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError)
    if rejected or (status and 400 <= status < 500 and status not in _RETRYABLE_4XX):
        return CallError("bad_request", message, transient=False)
    return CallError("model_unavailable", message, transient=True)


def _reply_too_large(error: Exception) -> BaseException | None:
    """Finds our own error among the causes, since an SDK reports it as a broken connection."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ReplyTooLargeError):
        cause = cause.__cause__ or cause.__context__
    return cause


def _in_words(error: Exception, model: str) -> str:
    """The provider's own sentence, without the JSON around it."""
    if not isinstance(error, exceptions.ModelHTTPError):
        return f"{model}: {str(error)[:1500] or type(error).__name__}"
    candidates = (pick(error.body, path) for path in _MESSAGE_PATHS)
    said = next(filter(None, candidates), error.body)
    return f"The model {model} answered {error.status_code}. {gist(said, 1500)}".strip()


def _never_fits(status: int | None, message: str) -> bool:
    """Whether a 429 is for a request above a whole minute's tokens, which no wait would help."""
    if status != 429:
        return False
    if "request too large" in message.lower():
        return True
    sizes = re.search(r"Limit:? (?P<limit>\d+),.{0,40}Requested:? ~?(?P<requested>\d+)", message)
    return sizes is not None and int(sizes["requested"]) > int(sizes["limit"])


def setup_error(error: Exception, model: str) -> SetupError:
    return SetupError(f"Cannot use the model {model!r}. {_advice(error)}")


def _advice(error: Exception) -> str:
    """What to do about a model that cannot be set up. Pydantic AI's advice is for its own users."""
    if isinstance(error, ImportError):
        return _how_to_install(error)
    text = str(error)
    if text.startswith("Unknown"):
        return (
            f"{text}. A model is `local`, `local:REPO_OR_FOLDER`, "
            "or a Pydantic AI name like `openai:NAME`."
        )
    if "region_name" in text:
        return "Set AWS_DEFAULT_REGION."
    if variable := re.search(r"\b[A-Z]+(_[A-Z]+)+\b", text):
        return f"Set {variable[0]}."
    return text


def _how_to_install(error: ImportError) -> str:
    """Advice on what to install. The provider's name is no guide: Vertex needs `google`."""
    named = re.search(r"pydantic-ai-slim\[([\w-]+)\]", str(error))
    if named is None:
        return str(error)
    if named[1] in _EXTRAS:
        return f"Install batonpass with the `{named[1]}` extra."
    return f"Install {named[0]}."
