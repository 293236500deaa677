"""What Temporal, PostgreSQL and the providers ask of a deployment."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from batonpass import Client, Settings, SetupError
from batonpass.models.hosted.model import HostedModel
from batonpass.stack.discovery import connect
from tests.support.processes import ROOT


class Gateway(grpc.GenericRpcHandler):
    """It passes calls on to Temporal, until it has a `refusal`."""

    def __init__(self, address):
        self.refusal, self._channel = None, grpc.insecure_channel(address)

    def service(self, call):
        def answer(request, context):
            if self.refusal:
                context.abort(*self.refusal)
            return self._channel.unary_unary(call.method)(request)

        return grpc.unary_unary_rpc_method_handler(answer)


@pytest.fixture
def gateway(temporal, monkeypatch):
    server = grpc.server(ThreadPoolExecutor(4), handlers=[made := Gateway(temporal.service_client.config.target_host)])
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    monkeypatch.setenv("TEMPORAL_API_KEY", "only-for-tests")
    monkeypatch.setenv("TEMPORAL_TLS", "false")
    server.start()
    yield made
    server.stop(0)


@pytest.mark.parametrize(
    "refusal",
    [(grpc.StatusCode.UNAUTHENTICATED, "Jwt is expired"), (grpc.StatusCode.PERMISSION_DENIED, "Request unauthorized")],
)
async def test_a_key_that_temporal_refuses_is_named_on_connecting_and_later(gateway, tmp_path, refusal):
    named = f"did not accept the key: {refusal[1]}. Check that TEMPORAL_API_KEY"
    async with Client.connect(settings := Settings(home=tmp_path)) as client:
        await client.temporal.count_workflows()
        gateway.refusal = refusal
        with pytest.raises(SetupError, match=named):
            await client.cancel("some-run")
    with pytest.raises(SetupError, match=named):
        await connect(settings)


def test_compose_has_shards_for_production_and_room_for_every_connection():
    compose = (ROOT / "docker-compose.yml").read_text()
    temporals, ours = 4 * (20 + 10), 3 * 10
    assert 'NUM_HISTORY_SHARDS: "512"' in compose
    assert int(re.search(r"max_connections=(\d+)", compose)[1]) > temporals + ours


def test_vertex_is_told_of_an_extra_that_exists(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pydantic_ai.") and "google" in name]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("google.genai", "google.genai.client", "google.auth"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SetupError, match="Install batonpass with the `google` extra"):
        HostedModel("google-cloud:gemini-3.8-flash")
