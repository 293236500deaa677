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
    """The starter application: inside the package in a wheel, and beside it in a checkout."""
    package = Path(batonpass.__file__).parent
    return package / "starter" if (package / "starter").is_dir() else package.parent


@cache
def application_folder() -> Path:
    """The current folder if it has a `worker.py`, or else the starter's.

    The answer is cached, since `worker.py` is gone for a moment when some editors save it.
    """
    return Path.cwd() if Path("worker.py").is_file() else starter_folder()


def what_is_served(application: "Application", plugin: "Plugin") -> str:
    models = ", ".join(plugin.model_names()) or "no model"
    return f"{', '.join(application.pipelines)} (on {models})"


def load_application(folder: Path | None = None) -> "Application":
    from batonpass.application import Application

    folder = folder or application_folder()
    path = folder / "worker.py"
    sys.path.insert(0, str(folder))
    spec = importlib.util.spec_from_file_location("worker", path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules["worker"] = module
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        where = _error_location(error, folder)
        if isinstance(error, BatonpassError):
            raise type(error)(f"{where}{error}") from None
        raise SetupError(
            f"{where}{type(error).__name__}: {error}. `python worker.py` gives the traceback."
        ) from None
    for value in vars(module).values():
        if isinstance(value, Application):
            return value
    raise SetupError(f"{path} has no Application. Add `app = batonpass.Application(...)`.")


def _error_location(error: Exception, folder: Path) -> str:
    """The last line of the user's own code in an error's traceback, as a prefix for its message."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
    for file, line in reversed(frames):
        if is_users_file(Path(file), folder):
            return f"{Path(file).relative_to(folder)}, line {line}: "
    return ""


def is_users_file(path: Path, folder: Path, *excluded: Path) -> bool:
    """Whether a file is in the application's folder, and not in a library that is kept there."""
    others = (Path(sys.prefix), Path(batonpass.__file__).parent, *excluded)
    nested = [other for other in others if other.is_relative_to(folder)]
    return path.is_relative_to(folder) and not any(map(path.is_relative_to, nested))
