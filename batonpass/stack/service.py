"""One child process that serves a port: started, waited for, restarted if it dies, and stopped."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import structlog

from batonpass.errors import SetupError
from batonpass.stack.discovery import LOOPBACK

log = structlog.get_logger(__name__)

START_SECONDS = 90
MAX_LOG_BYTES = 10_000_000


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A free port that the system will not hand to anybody else for a while.

    One connection leaves it in TIME_WAIT, in which a server can still bind it.
    """
    with (
        socket.create_server((LOOPBACK, 0)) as probe,
        socket.create_connection(probe.getsockname()),
    ):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


async def is_listening(port: int) -> bool:
    try:
        with socket.create_connection((LOOPBACK, port), timeout=1):
            return True
    except OSError:
        return False


class Service:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        port: int,
        log_file: Path,
        environment: dict[str, str],
        before_start: Callable[[], None] = lambda: None,
        is_ready: Callable[[int], Awaitable[bool]] = is_listening,
    ) -> None:
        self.name = name
        self.port = port
        self._command = command
        self._environment = environment
        self._log_file = log_file
        self._before_start = before_start
        self._is_ready = is_ready
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        self._before_start()
        oversized = self._log_file.exists() and self._log_file.stat().st_size > MAX_LOG_BYTES
        watchdog = (sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"))
        with self._log_file.open("wb" if oversized else "ab") as output:
            self._process = process = await asyncio.create_subprocess_exec(
                *watchdog,
                *self._command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | self._environment,
                # Ctrl-C must reach the worker first, and the services after it.
                start_new_session=True,
            )
        deadline = asyncio.get_running_loop().time() + START_SECONDS
        while process.returncode is None and asyncio.get_running_loop().time() < deadline:
            if await self._is_ready(self.port):
                return
            await asyncio.sleep(0.05)
        lines = self._log_file.read_text(errors="replace").strip().splitlines()
        last = lines[-1] if lines else "no output"
        raise SetupError(f"{self.name} did not start: {last[:300]} (more in {self._log_file})")

    async def keep_running(self) -> None:
        while self._process:
            code = await self._process.wait()
            log.warning("service stopped, restarting it", service=self.name, exit_code=code)
            await asyncio.sleep(0.5)
            try:
                await self.start()
            except SetupError as error:
                log.error("service did not restart", service=self.name, reason=str(error))
                await self.stop()
                await asyncio.sleep(5)

    async def stop(self) -> bool:
        """Stops the service. Returns whether it was running, and ended without being killed."""
        process = self._process
        if process is None or process.returncode is not None:
            return False
        assert process.stdin is not None
        process.stdin.close()  # The watchdog takes this as the order to stop.
        return await process.wait() == 0
