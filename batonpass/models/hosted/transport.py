"""What no provider's SDK has a setting for: making only one request, and reading only so much."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from pydantic_ai.models import Model

from batonpass.protocol.values import MAX_VALUE_BYTES


class ReplyTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"the reply was cut off at the limit of {MAX_VALUE_BYTES:,} bytes")


def restrain(model: Model) -> None:
    """Temporal owns retries. An SDK's own would be invisible, and would hide failures from the breaker."""
    client: Any = getattr(model, "client", None)
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    if http := getattr(model.provider, "_own_http_client", None):
        http.event_hooks["response"].append(_limit_httpx)
    if events := getattr(getattr(client, "meta", None), "events", None):
        events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
        events.register("before-send", lambda request, **_: _limit_botocore(client, request))


async def _limit_httpx(response: Any) -> None:
    read = response.aiter_bytes

    async def limited(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in read(*args, **options):
            if (size := size + len(chunk)) > MAX_VALUE_BYTES:
                await response.aclose()
                raise ReplyTooLargeError
            yield chunk

    response.aiter_bytes = limited


def _limit_botocore(client: Any, request: Any) -> Any:
    request.stream_output = True
    response = client._endpoint.http_session.send(request)
    read = response.raw.stream

    def limited(*args: Any, **options: Any) -> Iterator[bytes]:
        size = 0
        for chunk in read(*args, **options):
            if (size := size + len(chunk)) > MAX_VALUE_BYTES:
                response.raw.close()
                raise ReplyTooLargeError
            yield chunk

    response.raw.stream = limited
    return response
