"""What a release promises to keep working: `python -m tests.support.freeze NAME` adds a release to `tests/releases`.

A release's files are never made again.
"""

import asyncio
import inspect
import sqlite3
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from pydantic import BaseModel

from batonpass import cli
from batonpass.console import app as pages
from batonpass.console.api import app as api
from batonpass.models.base import CallError
from batonpass.store import accounts
from batonpass.testing import harness
from tests.support.content import BRIEF, DRAFT, REPLIES, UNSURE, script
from worker import app

RELEASES = Path(__file__).parents[1] / "releases"
ADAPTERS = [
    ("autogen", "AutoGenMemory"),
    ("langgraph", "GraphStep"),
    ("langgraph", "UserStore"),
    ("mcp", "mcp_server"),
    ("openai_agents", "UserFilter"),
    ("pydantic_ai", "StepCapability"),
    ("pydantic_ai", "UserCapability"),
]
ENGINE_ONLY = {
    "check",
    "output",
    "announce",
    "chores",
    "share_schema",
    "keep_tidy",
    "for_another_loop",
    "model_post_init",
    "poll",
}


def _signature(name, thing):
    for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
        position = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        yield f"{name}({parameter.name}{position}){' required' * required}"


def _described(name, thing):
    yield name
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        yield from (f"{name}.{field}" for field in thing.model_fields)
    elif inspect.isfunction(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        yield from _signature(name, thing.__init__ if inspect.isclass(thing) else thing)
    for member, function in inspect.getmembers(thing, inspect.isroutine) if inspect.isclass(thing) else ():
        if (
            getattr(function, "__module__", None)
            and function.__module__.startswith("batonpass")
            and member[0] != "_"
            and member not in ENGINE_ONLY
        ):
            yield from (f"{name}.{member}", *_signature(f"{name}.{member}", function))


def _commands(name, command):
    yield name
    yield from (
        f"{name} {option}" for parameter in command.params for option in parameter.opts if option.startswith("-")
    )
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {inner}", subcommand)


def public_api():
    named = {
        f"{module}.{name}": getattr(import_module(module), name)
        for module in ("batonpass", "batonpass.testing", "batonpass.adapters")
        for name in import_module(module).__all__
    }
    named |= {
        f"batonpass.adapters.{module}.{name}": getattr(import_module(f"batonpass.adapters.{module}"), name)
        for module, name in ADAPTERS
    }
    lines = {line for name, thing in named.items() for line in _described(name, thing) if "(self " not in line}
    for prefix, routers in (("", pages.ROUTERS), (pages.API, api.ROUTERS)):
        routes = [route for router in routers for route in router.routes]
        lines |= {f"{method} {prefix}{route.path}" for route in routes for method in route.methods}
    lines |= {f"pipeline {name} {field}" for name in app.pipelines for field in app.machine(name).input.model_fields}
    return lines | set(_commands("command batonpass", typer.main.get_command(cli.app)))


async def fill(home):
    """A finished run, one waiting for review, one parked, one at a gate, and some of every kind of memory."""
    refused = CallError("key_refused", "No.", transient=False)
    model = script(writer=[UNSURE, UNSURE], researcher=[REPLIES["researcher"]] * 2 + [refused])
    async with harness(
        app, model, settings={"home": home, "task_queue": "frozen"}, fakes={"publish": DRAFT | {"path": "post.md"}}
    ) as test:
        await test.memory.set("ada", "style.banned_word", "synergy")
        await test.memory.observe("ada", "other", "I like short posts.")
        await test.memory.remember("ada", "My cat is called Miso.", id="pet")
        await test.database.write(accounts.invite, accounts.Account("sam", "reviewer"))
        await test.decide((await test.review(await test.start("content", BRIEF, id="done"))).id, "approve", by="sam")
        await test.result("done")
        for id in ("review", "parked"):
            await test.settle(await test.start("content", BRIEF, id=id))
        await test.settle(await test.start("support", {"user": "ada", "message": "How do I export?"}, id="gated"))
        await test.database.write(lambda connection: connection.exec_driver_sql("DELETE FROM batonpass_sessions"))


def main(name):
    (folder := RELEASES / name).mkdir(parents=True)
    (folder / "api.txt").write_text("".join(f"{line}\n" for line in sorted(public_api())))
    with TemporaryDirectory() as home:
        asyncio.run(fill(home))
        with closing(sqlite3.connect(f"{home}/batonpass.db")) as database:
            (folder / "home.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
