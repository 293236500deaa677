"""Running users' code so that nothing it does stops the worker, or another run."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from batonpass.runtime.activities.code import CodeError, describe
from batonpass.step import CURRENT

T = TypeVar("T")

CODE_SECONDS = 30
_QUICK_CHARACTERS = 20_000


@contextmanager
def contained() -> Iterator[None]:
    """Turns `sys.exit` and the like into ordinary errors.

    Left alone, they would stop the event loop or hang a future.
    """
    try:
        yield
    except BaseException as error:
        if _is_cancelled(error) or _is_ordinary(error):
            raise
        raise RuntimeError(describe(error)) from None


def _is_ordinary(error: BaseException) -> bool:
    """Whether an error can pass through a future, which `StopIteration` cannot."""
    return isinstance(error, Exception) and not isinstance(error, StopIteration)


def _is_cancelled(error: BaseException) -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:  # This is a thread.
        return False
    if not isinstance(error, GeneratorExit | asyncio.CancelledError):
        return False
    return task is None or task.cancelling() > 0


def contain_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Contains `sys.exit` in the tasks that a user's activity starts, as `asyncio.gather` does."""

    async def guarded(work: Coroutine[Any, Any, T]) -> T:
        try:
            return await work
        except (SystemExit, KeyboardInterrupt) as error:
            raise RuntimeError(describe(error)) from None

    def factory(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
        if CURRENT.get() is None:
            return asyncio.Task(work, loop=loop, **options)
        task = asyncio.Task(guarded(work), loop=loop, **options)
        # Close the coroutine, which never starts if its task is cancelled first.
        task.add_done_callback(lambda _: work.close())
        return task

    if loop.get_task_factory() is None:
        loop.set_task_factory(factory)


async def offload(work: Callable[[], T]) -> T:
    """Runs a validator, route or rule in a thread, so that a slow one stops no heartbeat."""

    def run() -> T:
        try:
            return work()
        except BaseException as error:
            if _is_ordinary(error):
                raise
            raise CodeError(
                "code_failed", f"A validator, route or rule raised {describe(error)}"
            ) from None

    try:
        async with asyncio.timeout(CODE_SECONDS):
            return await asyncio.to_thread(run)
    except TimeoutError:
        raise CodeError(
            "code_failed", f"A validator, route or rule took over {CODE_SECONDS} s."
        ) from None


async def text_work(characters: int, work: Callable[..., T], *args: Any) -> T:
    """Runs our own work on text: in a thread if there is much text, and else directly."""
    if characters > _QUICK_CHARACTERS:
        return await asyncio.to_thread(work, *args)
    return work(*args)
