"""Python processes that start from a parent which has imported the slow libraries, which saves seconds on each."""

import atexit
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = (
    "alembic.command batonpass.application batonpass.cli batonpass.client batonpass.console.server "
    "batonpass.models.hosted.model batonpass.testing chromadb openai.resources pydantic_ai.models.openai "
    "fastembed sqlalchemy.dialects.postgresql"
)
_CONTEXT.set_forkserver_preload(_PRELOADED.split())


def _become(arguments, folder, environment, streams):
    gc.freeze()  # Or the first full collection would copy all of the parent's memory.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY), number)
    sys.stdin = os.fdopen(0)
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    sys.path.insert(0, str(folder if is_module else Path(sys.argv[0]).resolve().parent))
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()


class Forked:
    """As much of `subprocess.Popen` as the tests use, for `python -m MODULE` or `python SCRIPT`."""

    def __init__(self, arguments, folder, environment, streams):
        self._process = _CONTEXT.Process(target=_become, args=(arguments, folder, environment, streams))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("python", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
