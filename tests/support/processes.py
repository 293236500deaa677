"""The real commands, run as a user would run them."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from batonpass.stack.service import free_port
from tests.support.forking import Forked

ROOT = Path(__file__).parents[2]


def wait_for(condition, seconds=60, what="a condition"):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def kill_tree(process):
    """kill -9 of a process that we started, and of all that it started."""
    if process.poll() is None:
        process.send_signal(signal.SIGSTOP)  # Or it could start another child while these are killed.
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            if member.is_running():
                member.kill()
    process.wait()


class Project:
    """A folder with a home of its own, and the processes started in it."""

    def __init__(self, folder, environment=(), python=sys.executable, *, forking=False):
        self.folder, self.python, self._forking = Path(folder), python, forking
        self.home = self.folder / "home"
        self.port, self.ui_port, self.console_port = free_port(), free_port(), free_port()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("BATONPASS_", "TEMPORAL_", "OPENAI_"))}
        self.environment = inherited | {"BATONPASS_HOME": str(self.home)} | dict(environment)
        self.environment.setdefault("BATONPASS_SHUTDOWN_SECONDS", "3")
        self._started = []

    def _start(self, arguments, environment, *streams):
        arguments = list(map(str, arguments))
        if self._forking and arguments[0] != "-c":
            process = Forked(arguments, self.folder, environment, streams)
        else:
            with Path(streams[0]).open() as given, streams[1].open("a") as out, streams[2].open("a") as err:
                process = subprocess.Popen(
                    [self.python, *arguments], cwd=self.folder, env=environment, stdin=given, stdout=out, stderr=err
                )
        self._started.append(process)
        return process

    def cli(self, *arguments, **options):
        return self.run("-m", "batonpass", *arguments, **options)

    def run(self, *arguments, check=True, typed="", **environment):
        """Python, to its end."""
        with tempfile.TemporaryDirectory() as folder:
            given, *said = (Path(folder, name) for name in ("in", "out", "err"))
            given.write_text(typed)
            code = self._start(arguments, self.environment | environment, given, *said).wait(240)
            done = subprocess.CompletedProcess(arguments, code, *(path.read_text() for path in said))
        assert not check or code == 0, done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def error(self, *arguments, **environment):
        done = self.cli(*arguments, check=False, **environment)
        assert done.returncode, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def spawn(self, *arguments, ready=None):
        log = self.folder / f"process-{len(self._started)}.log"
        log.write_text("")
        process = self._start(arguments, self.environment, os.devnull, log, log)
        process.log = log
        if ready:
            wait_for(lambda: ready in log.read_text() or process.poll() is not None, 120, ready)
            assert process.poll() is None, log.read_text()
        return process

    @property
    def up_arguments(self):
        return "up", "--port", self.port, "--ui-port", self.ui_port, "--console-port", self.console_port

    def up(self, *flags):
        return self.spawn("-m", "batonpass", *self.up_arguments, *flags, ready="is ready")

    def worker(self, path=ROOT / "worker.py", ready="worker ready"):
        return self.spawn(path, ready=ready)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            kill_tree(process)
