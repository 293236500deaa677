import gc
import os
import shutil
import tempfile
from contextlib import asynccontextmanager

import hypothesis
import pytest

from batonpass import Memory, Settings
from batonpass.stack.embedded import chroma_service
from batonpass.stack.service import free_port
from batonpass.store.database import SQLITE_FILE, Database
from batonpass.testing import harness
from tests.support.model_server import ModelServer
from tests.support.operating import Deployment
from tests.support.postgres import postgres_server
from tests.support.processes import Project
from tests.support.temporal import tuned_server

pytest_plugins = ["tests.support.desk"]

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("BATONPASS_", "TEMPORAL_", "OPENAI_"))]:
    del os.environ[name]
gc.set_threshold(50_000, 20, 100)  # Collecting less often saves a tenth of the time that imports take.
os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
# OpenBLAS's threads spin after each product, and Temporal's server saves work by collecting less often.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "GOGC": "400"}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process that a test starts would compile all that it imports.


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """A full collection of all that the tests import can outlast the 2 s that Temporal gives a workflow task."""
    gc.freeze()


@pytest.fixture(scope="session")
async def temporal():
    async with tuned_server() as client:
        yield client


@pytest.fixture(scope="session")
async def chroma_url(tmp_path_factory):
    service = chroma_service(tmp_path_factory.mktemp("chroma"), free_port())
    await service.start()
    yield f"http://127.0.0.1:{service.port}"
    await service.stop()


@pytest.fixture(scope="session")
async def postgres():
    async with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
async def migrated_file(tmp_path_factory):
    """A database to copy, since migrating takes a tenth of a second."""
    async with Database.open(Settings(home=(home := tmp_path_factory.mktemp("migrated")))):
        return home / SQLITE_FILE


@pytest.fixture(scope="session")
async def migrated_url(postgres):
    async with Database.open(Settings(database_url=(url := postgres.new_database()))):
        return url


@pytest.fixture
def postgres_url(postgres, migrated_url):
    return postgres.new_database(like=migrated_url)


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, tmp_path, migrated_file, postgres, migrated_url):
    """A home with nothing stored, once on each database."""
    if request.param == "postgres":
        return Settings(home=tmp_path, database_url=postgres.new_database(like=migrated_url))
    shutil.copy(migrated_file, tmp_path)
    return Settings(home=tmp_path)


@pytest.fixture
async def database(settings):
    async with Database.open(settings) as opened:
        yield opened


@pytest.fixture
async def memory(settings, database):
    """With the starter's schema and no index."""
    from worker import app

    await app.share_schema(database)
    return Memory(settings, database)


@pytest.fixture
def serve(temporal, migrated_file):
    @asynccontextmanager
    async def serving(*arguments, settings=None, **options):
        with tempfile.TemporaryDirectory() as home:
            shutil.copy(migrated_file, home)
            chosen = {"home": home, **(settings or {})}
            async with harness(*arguments, settings=chosen, **{"temporal": temporal} | options) as test:
                yield test

    return serving


@pytest.fixture
def deployment(temporal, migrated_file, tmp_path):
    shutil.copy(migrated_file, tmp_path)
    return Deployment(temporal, tmp_path)


@pytest.fixture
def content(serve, chroma_url):
    """Serves the starter application."""
    from worker import app

    return lambda model, settings=(), **options: serve(
        app, model, settings={"chroma_url": chroma_url, **dict(settings)}, **options
    )


@pytest.fixture
def model_server(monkeypatch):
    with ModelServer() as server:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, server.environment[name])
        yield server


@pytest.fixture
def project(tmp_path, model_server):
    with Project(tmp_path, model_server.environment | {"BATONPASS_HEARTBEAT_SECONDS": "3"}, forking=True) as started:
        yield started
