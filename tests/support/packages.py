"""Programs that the tests need from the system's own packages."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock


def program(names, *packages):
    """The first of some programs that is installed. As root on Debian or Ubuntu, a missing one is installed."""

    def found():
        path = f"{os.environ['PATH']}:/usr/sbin"
        return next(filter(None, (shutil.which(name, path=path) for name in names)), None)

    if os.geteuid() == 0 and shutil.which("apt-get"):
        with FileLock(Path(tempfile.gettempdir(), "batonpass-apt.lock")):
            for command in [] if found() else (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
                environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
                subprocess.run(["apt-get", "--quiet", *command], env=environment, stdout=subprocess.DEVNULL, check=True)
    return found()
