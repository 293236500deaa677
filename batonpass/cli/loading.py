"""Finding the application: `worker.py` in the current folder, or else the starter one."""

import importlib.util
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import batonpass
from batonpass.errors import BatonpassError, SetupError

if TYPE_CHECKING:
    from batonpass.application import Application
    from batonpass.runtime.worker.plugin import Plugin

STARTER_FILES = ("worker.py", "workflows", "activities")


def starter_folder() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    package = Path(batonpass.__file__).parent
    return package / "starter" if (package / "starter").is_dir() else package.parent


@cache
def application_folder() -> Path:
    """Chosen once, since `worker.py` is gone for a moment when some editors save it."""
    return Path.cwd() if Path("worker.py").is_file() else starter_folder()


def what_is_served(application: "Application", plugin: "Plugin") -> str:
    return (
        f"{', '.join(application.pipelines)} (on {', '.join(plugin.model_names()) or 'no model'})"
    )


def load_application(folder: Path | None = None) -> "Application":
    from batonpass.application import Application

    folder = folder or application_folder()
    path = folder / "worker.py"
    sys.path.insert(0, str(folder))
    spec = importlib.util.spec_from_file_location("worker", path)
    assert spec
    assert spec.loader
    sys.modules["worker"] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = [
            (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
        ]
        frames += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        places = [
            f"{Path(file).relative_to(folder)}, line {line}: "
            for file, line in frames
            if _is_users(file, folder)
        ]
        where = "".join(places[-1:])
        if isinstance(error, BatonpassError):
            raise type(error)(f"{where}{error}") from None
        raise SetupError(
            f"{where}{type(error).__name__}: {error}. `python worker.py` gives the traceback."
        ) from None
    for value in vars(module).values():
        if isinstance(value, Application):
            return value
    raise SetupError(f"{path} has no Application. Add `app = batonpass.Application(...)`.")


def _is_users(filename: str, folder: Path) -> bool:
    path, libraries = Path(filename), (Path(sys.prefix), Path(batonpass.__file__).parent)
    return path.is_relative_to(folder) and not any(
        path.is_relative_to(o) for o in libraries if o.is_relative_to(folder)
    )
