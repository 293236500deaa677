"""The embedded stack: Temporal's development server and Chroma, on loopback.

Both keep their data in the home folder.
"""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from filelock import Timeout

from batonpass.errors import SetupError
from batonpass.settings import Settings
from batonpass.stack import programs
from batonpass.stack.discovery import LOOPBACK, Addresses, home_lock, last_stack, running_stack
from batonpass.stack.service import Service, free_port, is_listening, port_is_free

SEARCH_ATTRIBUTES = {"BatonUser": "Keyword", "BatonStatus": "Keyword", "BatonStates": "KeywordList"}
_TUNING = (
    # These halve the time that a step takes.
    "history.transferProcessorMaxPollRPS=1000",
    "system.enableActivityEagerExecution=true",
    # A history is deleted only after the next acknowledgement, which is otherwise up to half a
    # minute away.
    'history.transferProcessorUpdateAckInterval="1s"',
    'history.visibilityProcessorUpdateAckInterval="1s"',
    # This makes users take turns in a task queue.
    "matching.enableFairness=true",
    # Priority holds only within a partition. The others are still read, since they may have tasks
    # from before.
    "matching.numTaskqueueWritePartitions=1",
    # This lets a sweep see runs that are stuck.
    "system.numConsecutiveWorkflowTaskProblemsToTriggerSearchAttribute=3",
)
_ORPHAN_SECONDS = 12
TEMPORAL_FILE = "temporal.db"
WIPE = "chroma.wipe"  # While this file exists, the stack has been asked to empty Chroma's folder.


async def temporal_service(folder: Path, port: int, ui_port: int | None) -> Service:
    cli = await programs.temporal_cli()
    command: list[str | Path] = [cli, "server", "start-dev", "--log-level", "error"]
    command += ["--ip", LOOPBACK, "--port", str(port)]
    if ui_port:
        command += ["--ui-port", str(ui_port)]
    else:
        command.append("--headless")
    command += ["--db-filename", folder / TEMPORAL_FILE, "--sqlite-pragma", "journal_mode=WAL"]
    command += [f"--dynamic-config-value={setting}" for setting in _TUNING]
    command += [f"--search-attribute={name}={kind}" for name, kind in SEARCH_ATTRIBUTES.items()]
    return Service(
        "Temporal",
        command,
        port=port,
        log_file=folder / "temporal.log",
        environment={"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        is_ready=temporal_answers,
    )


async def temporal_answers(port: int) -> bool:
    """Whether Temporal takes calls, which it does only a while after it opens its port."""
    from temporalio.client import Client
    from temporalio.service import RPCError

    if not await is_listening(port):
        return False
    try:
        client = await Client.connect(f"{LOOPBACK}:{port}")
        await client.count_workflows(rpc_timeout=timedelta(seconds=5))
    except (RuntimeError, RPCError):
        return False
    return True


def chroma_service(folder: Path, port: int) -> Service:
    index = folder / "chroma"
    clean = folder / "chroma.clean"  # Exists if Chroma last stopped in good order.

    def discard_if_unclean() -> None:
        # A crash can damage Chroma's files without any sign. SQL has all that is needed to rebuild
        # them.
        if not clean.exists() or (folder / WIPE).exists():
            shutil.rmtree(index, ignore_errors=True)
        clean.unlink(missing_ok=True)
        (folder / WIPE).unlink(missing_ok=True)

    # The bindings alone, since importing `chromadb` would add two seconds to every start.
    launch = "import sys, chromadb_rust_bindings as chroma; chroma.cli(['chroma', *sys.argv[1:]])"
    command: list[str | Path] = [sys.executable, "-c", launch, "run", "--path", index]
    command += ["--host", LOOPBACK, "--port", str(port)]
    return Service(
        "Chroma",
        command,
        port=port,
        log_file=folder / "chroma.log",
        environment={"ANONYMIZED_TELEMETRY": "False"},
        before_start=discard_if_unclean,
    )


@asynccontextmanager
async def embedded_stack(
    settings: Settings,
    *,
    port: int,
    ui_port: int,
    console_port: int | None = None,
    mail: bool = False,
) -> AsyncIterator[Addresses]:
    """Runs the services for the length of the block, and restarts any that dies."""
    home = settings.make_home()
    before = last_stack(home)
    try:
        held = home_lock(home).acquire(timeout=0.5)
    except Timeout:
        where = f" (process {before.pid}, Temporal at {before.temporal})" if before else ""
        raise SetupError(
            f"batonpass is already running in {home}{where}. "
            "Stop it, or set another BATONPASS_HOME."
        ) from None
    with held:
        await _wait_for_orphans(home, before)
        _check_ports(port, ui_port, console_port)
        services = [await temporal_service(home, port, ui_port)]
        chroma = None
        if settings.index and not (settings.chroma_url or settings.pinecone_key):
            chroma = chroma_service(home, free_port())
            services.append(chroma)
        addresses = Addresses(
            pid=os.getpid(),
            temporal=f"{LOOPBACK}:{port}",
            ui=f"http://{LOOPBACK}:{ui_port}",
            console=f"http://{LOOPBACK}:{console_port}" if console_port else None,
            smtp=f"smtp://{LOOPBACK}:{free_port()}" if mail else None,
            chroma=f"http://{LOOPBACK}:{chroma.port}" if chroma else None,
        )
        (home / "stack.new").write_text(addresses.model_dump_json())
        (home / "stack.new").replace(home / "stack.json")
        (home / "stack.running").touch()
        tasks = [asyncio.create_task(service.start()) for service in services]
        try:
            await asyncio.gather(*tasks)
            tasks = [asyncio.create_task(service.keep_running()) for service in services]
            if chroma:
                tasks.append(asyncio.create_task(_wipe_when_asked(home, chroma)))
            yield addresses
        finally:
            for task in tasks:
                task.cancel()
            stopped_cleanly = await asyncio.gather(*(service.stop() for service in services))
            if chroma and stopped_cleanly[-1]:
                (home / "chroma.clean").touch()
            (home / "stack.running").unlink()


def _check_ports(port: int, ui_port: int, console_port: int | None) -> None:
    ports = {"--port": port, "--ui-port": ui_port}
    if console_port:
        ports["--console-port"] = console_port
    for option, number in ports.items():
        if same := [other for other in ports if other != option and ports[other] == number]:
            raise SetupError(f"{option} and {same[0]} are both {number}; each needs its own.")
        if not port_is_free(number):
            raise SetupError(
                f"Port {number} is already in use. Stop what is using it, or pass another {option}."
            )


async def _wipe_when_asked(home: Path, chroma: Service) -> None:
    while True:
        await asyncio.sleep(0.2)
        if (home / WIPE).exists():
            await chroma.stop()  # Chroma restarts, as after a crash, on an empty folder.


async def wipe_index(home: Path) -> bool:
    """Empties Chroma's folder. Returns False if the running stack did not do so in time.

    Chroma keeps deleted vectors on disk, so erasing them takes a new folder.
    """
    stack = running_stack(home)
    if stack is None or stack.chroma is None:
        shutil.rmtree(home / "chroma", ignore_errors=True)
        return True
    (home / WIPE).touch()
    for _ in range(300):
        if not (home / WIPE).exists():
            return True
        await asyncio.sleep(0.1)
    return False


async def _wait_for_orphans(home: Path, before: Addresses | None) -> None:
    """Waits for the services of a killed stack, which hold its files until they notice."""
    if before is None or not (home / "stack.running").exists():
        return
    addresses = (before.temporal, before.ui, before.chroma)
    ports = [int(address.rpartition(":")[2]) for address in addresses if address]
    for _ in range(_ORPHAN_SECONDS * 10):
        if all(map(port_is_free, ports)):
            return
        await asyncio.sleep(0.1)
