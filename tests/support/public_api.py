"""The public API, as one line for each name or parameter, and the part of it that a manual shows."""

import dataclasses
import inspect
import re
from datetime import timedelta
from importlib import import_module

import typer
from pydantic import BaseModel

ADAPTERS = [
    ("autogen", "AutoGenMemory"),
    ("langgraph", "GraphStep"),
    ("langgraph", "UserStore"),
    ("mcp", "mcp_server"),
    ("openai_agents", "UserFilter"),
    ("pydantic_ai", "StepCapability"),
    ("pydantic_ai", "UserCapability"),
]


def _with_default(line, default):
    is_plain = default is None or isinstance(default, bool | int | float | str | timedelta | tuple)
    return f"{line} = {default!r}" if is_plain else line


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == "self" or "VAR" in parameter.kind.name:
            continue
        position = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        line = f"{name}({parameter.name}{position})"
        yield f"{line} required" if parameter.default is parameter.empty else _with_default(line, parameter.default)


def described(name, thing):
    yield name
    if not inspect.isclass(thing):
        yield from _parameters(name, thing) if inspect.isfunction(thing) else ()
        return
    if issubclass(thing, BaseModel):
        yield from (_with_default(f"{name}.{field}", about.default) for field, about in thing.model_fields.items())
    elif not issubclass(thing, Exception):
        yield from _parameters(name, thing.__init__)
    if dataclasses.is_dataclass(thing):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
    for member, function in inspect.getmembers(thing, inspect.isroutine):
        if (getattr(function, "__module__", None) or "").startswith("batonpass") and not member.startswith("_"):
            yield f"{name}.{member}"
            yield from _parameters(f"{name}.{member}", function)


def commands(name, command):
    yield name
    for parameter in command.params:
        yield from (_with_default(f"{name} {flag}", parameter.default) for flag in parameter.opts if flag[0] == "-")
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {inner}", subcommand)


def public_api():
    from batonpass import cli
    from batonpass.console.api import app as api
    from worker import app

    modules = ("batonpass", "batonpass.testing", "batonpass.adapters")
    names = [(module, name) for module in modules for name in import_module(module).__all__]
    names += [(f"batonpass.adapters.{module}", name) for module, name in ADAPTERS]
    lines = {
        line for module, name in names for line in described(f"{module}.{name}", getattr(import_module(module), name))
    }
    routes = [route for router in api.ROUTERS for route in router.routes]
    lines |= {f"{method} {api.API}{route.path}" for route in routes for method in route.methods}
    lines |= {f"pipeline {name} {field}" for name in app.pipelines for field in app.machine(name).input.model_fields}
    return lines | set(commands("command batonpass", typer.main.get_command(cli.app)))


def name_in(line):
    """A line without its default, or its being required."""
    return line.partition(" = ")[0].removesuffix(" required")


def shown(lines, manual):
    """The lines whose names stand in the code of a manual's text. A call that it shows has all that is required."""
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    words = set(re.findall(r"[\w-]+", code))

    def is_a_setting(name):
        group, _, rest = name.upper().partition("_")  # A table may leave out the start that its rows share.
        return bool({f"BATONPASS_{name.upper()}", name.upper()} & words) or {f"BATONPASS_{group}_", rest} <= words

    def is_shown(name):
        *_, owner, own = f".{name}".split(".")
        if owner == "Settings":
            return is_a_setting(own)
        return bool(re.search(rf"[.`]{own}\b|\b{own}[=(]", code)) if owner[0].isupper() else own in words

    def line_is_shown(line):
        if call := re.match(r"([\w.]+)\((\w+)", line):
            is_called = is_shown(call[1]) and f"{call[1].rpartition('.')[2]}(" in code
            return is_called and (call[2] in words or line.endswith(" required"))
        if line.startswith("batonpass."):
            return is_shown(name_in(line))
        return line[0].isupper() or set(name_in(line).split()[1:]) <= words  # Every route, or a command or an input.

    return set(filter(line_is_shown, lines))
