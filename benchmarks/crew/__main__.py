"""Tries the CrewAI adapter: `python -m benchmarks.crew`.

CrewAI needs older versions of openai and mcp, so the trial runs in an environment of its own.
"""

import os
import subprocess
import sys
import tempfile

from batonpass.settings import cache_folder
from tests.support.processes import ROOT

QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "OTEL_SDK_DISABLED": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
}


def main():
    folder, uv = cache_folder() / "crewai-tests", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, ROOT, "crewai==1.15.44"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        places = {"BATONPASS_HOME": f"{scratch}/home", "CREWAI_STORAGE_DIR": scratch, "PYTHONPATH": str(ROOT)}
        command = [folder / "bin" / "python", "-m", "benchmarks.crew.trial"]
        return subprocess.call(command, env=os.environ | QUIET | places, cwd=scratch, stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main())
