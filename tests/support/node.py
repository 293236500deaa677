"""One of this folder's scripts in Node.js, beside the packages from npm that it needs."""

import asyncio
import os
import shutil
import subprocess

from filelock import FileLock

from batonpass.protocol.values import digest
from batonpass.settings import cache_folder
from batonpass.stack.programs import install
from tests.support.processes import ROOT

NODE = "22.9.0"
QUIET = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}


def _environment(programs):
    return os.environ | QUIET | {"PATH": f"{programs}:{os.environ['PATH']}"}


async def installed(packages):
    """The program `node`, and a folder that has these packages."""
    programs, folder = await install("nodejs", NODE), cache_folder() / f"npm-{digest(packages)[:8]}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "package-lock.json").exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run([programs / "npm", "install", *options, *packages], env=_environment(programs), check=True)
    return programs / "node", folder


async def node(name, packages, *arguments):
    program, folder = await installed(packages)
    with FileLock(f"{folder}.lock"):
        copy = shutil.copy(ROOT / "tests" / "support" / name, folder / "copy")
        # A module finds packages only beside it, and another process may be reading this one.
        script = copy.replace(folder / name)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 10**7}
    return await asyncio.create_subprocess_exec(program, script, *arguments, env=_environment(program.parent), **pipes)
