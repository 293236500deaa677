import pytest

from tests.support.providers import PROVIDERS, Say


@pytest.fixture
def stand_in(monkeypatch, request):
    def started(name, answer=lambda _: Say(text="Hello.")):
        server = PROVIDERS[name](answer).__enter__()
        request.addfinalizer(server.__exit__)
        for variable, value in server.environment.items():
            monkeypatch.setenv(variable, value)
        return server

    return started


@pytest.fixture(params=PROVIDERS)
def provider(request, stand_in):
    server = stand_in(request.param)
    server.name = request.param
    yield server
    assert server.refused == []
