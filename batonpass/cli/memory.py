"""`batonpass memory`: what is known of one user."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from batonpass.cli.common import AsJson, asynchronous, print_json, print_table, say, warn
from batonpass.errors import InputError

if TYPE_CHECKING:
    from batonpass.memory.api import Memory
    from batonpass.memory.beliefs.derivation import Belief
    from batonpass.memory.search.searcher import Hits

app = typer.Typer(help="See and change what is known of a user.", no_args_is_help=True)

User = Annotated[
    str, typer.Option("--user", metavar="USER", help="A person, a brand or a company.")
]
AsAgent = Annotated[
    str | None, typer.Option("--as", metavar="AGENT", help="Keep within this agent's grants.")
]
Limit = Annotated[int, typer.Option(min=1, max=1000)]
Contexts = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="FIELD=VALUE", help="A context. Repeat for more."),
]
Expires = Annotated[datetime | None, typer.Option(help="When it stops holding, in UTC.")]
At = Annotated[datetime | None, typer.Option(help="As of this time, in UTC.")]
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


@asynccontextmanager
async def opened(agent: str | None = None) -> AsyncIterator["Memory"]:
    """Opens memory, within an agent's grants if one is named.

    If no worker has saved a schema yet, that of this folder's application is saved first.
    """
    from batonpass.memory.api import Memory
    from batonpass.store import facts
    from batonpass.store.observations import SCHEMA_FACT

    async with Memory.open() as memory:
        if await memory.database.read(facts.get, SCHEMA_FACT) is None:
            from batonpass.cli.loading import load_application

            await load_application().share_schema(memory.database)
        yield await memory.as_agent(agent) if agent else memory


async def _parse_value(memory: "Memory", key: str, text: str) -> Any:
    """Converts an argument to its key's type, and warns if the key looks misspelt."""
    from batonpass.memory.beliefs.validation import typed
    from batonpass.protocol.keys import why_misspelt

    schema = await memory.profiles.schema()
    if problem := why_misspelt(schema, key):
        warn(f"warning: {problem}")
    return typed(key, schema.spec(key), text, text=True)


def _context(pairs: list[str] | None) -> dict[str, str] | None:
    if not pairs:
        return None
    if not all("=" in pair for pair in pairs):
        raise InputError("--where takes FIELD=VALUE, such as channel=email.")
    return dict(pair.split("=", 1) for pair in pairs)


def _print_beliefs(beliefs: list["Belief"], as_json: bool) -> None:
    from batonpass.protocol.values import encode

    if as_json:
        return print_json(beliefs)
    rows = [(b.key, encode(b.value), f"{b.confidence:.2f}", b.standing) for b in beliefs]
    return print_table(("KEY", "VALUE", "CONFIDENCE", ""), rows, "Nothing is known.")


async def _print_key(
    memory: "Memory", user: str, key: str, where: list[str] | None, as_json: bool
) -> None:
    beliefs = await memory.beliefs(user, where=_context(where))
    _print_beliefs([belief for belief in beliefs if belief.key == key], as_json)


def print_hits(hits: "Hits", as_json: bool) -> None:
    if hits.degraded:
        warn(f"Search is degraded: {hits.degraded}.")
    if as_json:
        print_json(hits)
        return
    for hit in hits:
        speaker = f"  ({hit.speaker})" if hit.speaker else ""
        say(f"{hit.score:.2f}  {hit.id}{speaker}", bold=True)
        say("      " + " ".join(hit.text.split())[:400])
    if not hits:
        say("Nothing found.")


@app.command(context_settings=_NEGATIVE_NUMBERS)
@asynchronous
async def observe(
    key: str,
    value: str,
    user: User,
    confidence: Annotated[float, typer.Option(help="From 0 to 1. From 0.9, it is firm.")] = 0.8,
    quote: Annotated[str, typer.Option(help="The user's own words.")] = "",
    where: Contexts = None,
    expires: Expires = None,
    at: At = None,
    agent: AsAgent = None,
    as_json: AsJson = False,
) -> None:
    """Add evidence for a value."""
    async with opened(agent) as memory:
        await memory.observe(
            user,
            key,
            await _parse_value(memory, key, value),
            confidence=confidence,
            quote=quote,
            where=_context(where),
            expires=expires,
            at=at,
        )
        await _print_key(memory, user, key, where, as_json)


@app.command("set", context_settings=_NEGATIVE_NUMBERS)
@asynchronous
async def set_rule(
    key: str,
    values: Annotated[list[str], typer.Argument(metavar="VALUE...")],
    user: User,
    where: Contexts = None,
    expires: Expires = None,
    as_json: AsJson = False,
) -> None:
    """State a firm rule, in place of the last one for that key. Extraction cannot override it."""
    async with opened() as memory:
        parsed = [await _parse_value(memory, key, value) for value in values]
        await memory.set(user, key, *parsed, where=_context(where), expires=expires)
        await _print_key(memory, user, key, where, as_json)


@app.command()
@asynchronous
async def confirm(remark: str, user: User, as_json: AsJson = False) -> None:
    """Make a belief of something that the user once said, as `show` quotes it."""
    async with opened() as memory:
        await memory.confirm(user, remark)
        await _print_key(memory, user, "other", None, as_json)


@app.command()
@asynchronous
async def retract(
    key: str,
    user: User,
    value: Annotated[str | None, typer.Argument()] = None,
    where: Contexts = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw one value of a key, or all of them, rules included."""
    async with opened() as memory:
        before = (await memory.profiles.of(user)).everywhere()
        parsed = None if value is None else await _parse_value(memory, key, value)
        await memory.retract(user, key, parsed, where=_context(where))
        after = (await memory.profiles.of(user)).everywhere()
        if len(after) == len(before):
            warn("No belief is gone. Is that the key and the value as they are shown here?")
        await _print_key(memory, user, key, where, as_json)


@app.command()
@asynchronous
async def show(
    user: User,
    where: Contexts = None,
    at: At = None,
    agent: AsAgent = None,
    as_json: AsJson = False,
) -> None:
    """List a user's beliefs: the general ones, or those that hold in a context."""
    async with opened(agent) as memory:
        _print_beliefs(await memory.beliefs(user, where=_context(where), at=at), as_json)
        profile = await memory.profiles.of(user)
        others = [belief for belief in profile.everywhere() if belief.where]
    if others and not (as_json or where or agent):
        say(
            f"{len(others):,} more hold only in some context. `--where` or `why` shows them.",
            dim=True,
        )


@app.command()
@asynchronous
async def link(
    user: User,
    parent: Annotated[
        str | None, typer.Option(help="A team or a brand. Leave it out to unlink.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a user a member of a team or a brand, whose beliefs they inherit."""
    async with opened() as memory:
        await memory.link(user, parent)
        _print_beliefs(await memory.beliefs(user), as_json)


@app.command()
@asynchronous
async def why(
    key: str, user: User, where: Contexts = None, at: At = None, as_json: AsJson = False
) -> None:
    """Show the evidence behind a key, and the arithmetic."""
    from batonpass.protocol.values import encode

    async with opened() as memory:
        found = await memory.why(user, key, where=_context(where), at=at)
    if as_json:
        print_json(found)
        return
    for belief in found.beliefs:
        line = f"{key} = {encode(belief.value)}, confidence {belief.confidence:.2f}"
        say(f"{line} {belief.standing}".rstrip(), bold=True)
        say(f"  {belief.arithmetic}\n")
    rows = [
        (
            evidence.at,
            evidence.kind,
            encode(evidence.value),
            f"{evidence.confidence:g}",
            evidence.scope,
            evidence.voice,
            evidence.source,
            evidence.quote and encode(evidence.quote),
        )
        for evidence in found.evidence
    ]
    print_table(
        ("WHEN", "KIND", "VALUE", "CONFIDENCE", "STANDING", "WHOSE", "SOURCE", "WORDS"),
        rows,
        "Nothing was observed.",
    )
    if found.reads:
        say()
        print_table(
            ("READ", "BY", "IN RUN"),
            [(read["at"], read["reader"], read["run"]) for read in found.reads],
        )


@app.command()
@asynchronous
async def search(
    text: str, user: User, limit: Limit = 10, agent: AsAgent = None, as_json: AsJson = False
) -> None:
    """Search a user's preferences, turns, episodes and documents, and the team's documents."""
    async with opened(agent) as memory:
        print_hits(await memory.search(user, text, limit=limit), as_json)


@app.command()
@asynchronous
async def export(user: User, as_json: AsJson = False) -> None:
    """Print everything that is stored about a user, as JSON."""
    async with opened() as memory:
        print_json(await memory.export(user))


@app.command()
@asynchronous
async def forget(
    user: User,
    yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False,
    as_json: AsJson = False,
) -> None:
    """End a user's runs, delete their histories, and erase all their content."""
    from batonpass.memory.api import Memory
    from batonpass.store import erasures

    if not yes:
        raise InputError("This erases the user for good. Add --yes to do it.")
    async with Memory.open() as memory:
        known = await memory.database.read(erasures.knows, user)
        left = await memory.forget(user)
    if as_json:
        print_json({"user": user, "found": known, "left": left})
        return
    if known:
        say(f"Forgot {user}.")
    else:
        say(f"Nothing was stored about {user!r}. Is the id spelt right?")
    for line in left:
        say(line)
