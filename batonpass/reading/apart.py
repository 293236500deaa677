"""Parsing in a separate process, so that no file can use up a worker's memory or crash it."""

import io
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from batonpass.errors import InputError
from batonpass.reading.text import DAMAGED, Warn

T = TypeVar("T")
MAX_MEMORY = 2_000_000_000
MAX_SECONDS = 300
MAX_UNPACKED = 200_000_000
_TOO_LARGE = f"reading it takes more than the limit of {MAX_MEMORY:,} bytes of memory"


def apart(reader: Callable[[bytes, Warn], T], content: bytes, warn: Warn) -> T:
    """Calls `reader` in a child process. Raises `InputError` if it fails or passes a limit."""
    script = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as a; a.serve()"
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", script, *sys.path],
            input=pickle.dumps((reader, content)),
            capture_output=True,
            timeout=MAX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"reading it takes more than the limit of {MAX_SECONDS} seconds") from None
    if done.returncode:
        raise InputError(f"it is damaged, or {_TOO_LARGE}")
    result: T
    result, notes, problem = pickle.loads(done.stdout)
    if problem:
        raise InputError(problem)
    for note in notes:
        warn(note)
    return result


def serve() -> None:
    """The child's side: takes a reader and a file on stdin, and pickles the outcome to stdout."""
    reader, content = pickle.load(sys.stdin.buffer)
    out = sys.stdout.buffer
    sys.stdout = sys.stderr  # What a parser prints must not get into the pickle.
    result = problem = None
    notes: list[str] = []
    with suppress(ImportError, ValueError, OSError):  # Only Linux enforces the limit.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    try:
        if content.startswith(b"PK"):
            _check_archive(content)
        result = reader(content, notes.append)
    except InputError as error:
        problem = str(error)
    except MemoryError:
        problem = _TOO_LARGE
    except Exception as error:  # Parsers raise nearly anything at a damaged file.
        problem = f"{DAMAGED} ({type(error).__name__})"
    pickle.dump((result, notes, problem), out)


def _check_archive(content: bytes) -> None:
    size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    if size > MAX_UNPACKED:
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,}")
