"""The wheel, installed and run away from the source."""

import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.processes import ROOT, Project


def test_the_wheel_works_beside_a_users_own_workflows_module(tmp_path, model_server):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"batonpass"}
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv"], check=True)
    install = [uv, "pip", "install", "--quiet", "--python", python, "--constraint", ROOT / "requirements.txt", wheel]
    subprocess.run(install, check=True)
    (tmp_path / "workflows.py").write_text("raise SystemExit('the wrong module was imported')")

    with Project(tmp_path, model_server.environment, python) as project:
        project.cli("init", "my-app")
        printed = project.cli("demo").stdout
    assert (tmp_path / "my-app" / "workflows" / "content.py").is_file()
    assert "approve by demo" in printed
    assert "is done" in printed
