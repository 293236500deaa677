"""`batonpass accounts`: who may sign in to the console, or call the HTTP API."""

from typing import Annotated, Literal

import typer

from batonpass.cli.common import AsJson, asynchronous, connected, print_json, print_rows, say, warn
from batonpass.errors import InputError, NotFoundError, RefusedError

app = typer.Typer(help="Add, list and revoke accounts and their API tokens.", no_args_is_help=True)


@app.command()
@asynchronous
async def add(
    name: str,
    role: Literal["viewer", "reviewer", "admin", "service"] = "reviewer",
    group: Annotated[
        list[str] | None, typer.Option(help="A group whose reviews they may see. Repeat for more.")
    ] = None,
    team: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Limit them to this user and those linked under it."),
    ] = None,
    sensitive: Annotated[
        bool, typer.Option("--sensitive", help="Let them see sensitive beliefs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add an account, and print its one-time link.

    An account that has this name already is replaced, with its password.
    """
    from batonpass.protocol.values import bad_name
    from batonpass.stack.discovery import console_url
    from batonpass.store import accounts, teams

    for given in (name, team, *(group or [])):
        if given is None:
            continue
        if problem := bad_name(given):
            raise InputError(f"A name {problem}.")
    account = accounts.Account(name.strip(), role, group or [], sensitive, team=team)
    async with connected() as client:
        if role != "service" and not client.settings.passwords:
            raise RefusedError(
                "Passwords are off, so people get their accounts from the identity provider."
            )
        url = console_url(client.settings)
        invitation = await client.database.write(accounts.invite, account)
        link = f"{url}/welcome/{invitation}"
        lineage = await client.database.read(teams.lineage, team) if team else []
        if ancestors := ", ".join(lineage[1:]):
            warn(f"{team} is linked under {ancestors}, whose accounts reach it too.")
    if as_json:
        print_json({"name": name} if role == "service" else {"name": name, "link": link})
    elif role == "service":
        say(f"Added. `batonpass accounts token {name}` gives a token.")
    else:
        say(f"Give {name} this link. It works once, within a day.\n{link}")


@app.command("list")
@asynchronous
async def list_accounts(as_json: AsJson = False) -> None:
    """List the accounts."""
    from batonpass.store import accounts

    async with connected() as client:
        everyone = await client.database.read(accounts.everyone)
    found = [(a.name, a.role, a.groups, a.sensitive, a.team, bool(a.subject)) for a in everyone]
    print_rows(
        ("name", "role", "groups", "sensitive", "team", "oidc"), found, "No accounts.", as_json
    )


@app.command()
@asynchronous
async def token(name: str, as_json: AsJson = False) -> None:
    """Print a new API token, which has the account's rights."""
    from batonpass.store import tokens

    async with connected() as client:
        made = await client.database.write(tokens.issue, name)
    if as_json:
        print_json({"name": name, "token": made})
    else:
        say(f"Keep this. It is shown only once.\n{made}")


@app.command("tokens")
@asynchronous
async def list_tokens(as_json: AsJson = False) -> None:
    """List the API tokens, without those of end users."""
    from datetime import UTC, datetime

    from batonpass.store import tokens

    async with connected() as client:
        lasting = await client.database.read(tokens.lasting)
    found = [
        (t.id, t.account, datetime.fromtimestamp(t.at, UTC).isoformat(timespec="seconds"))
        for t in lasting
    ]
    print_rows(("id", "name", "made"), found, "No tokens.", as_json)


@app.command()
@asynchronous
async def revoke(
    name: str,
    token: Annotated[str | None, typer.Option(metavar="ID", help="Revoke only this token.")] = None,
    as_json: AsJson = False,
) -> None:
    """Delete an account and its tokens, which signs it out and ends its streams."""
    from batonpass.store import accounts, tokens

    async with connected() as client:
        if token is not None and not await client.database.write(tokens.revoke, name, token):
            raise NotFoundError(
                f"{name!r} has no token {token!r}. `batonpass accounts tokens` shows them."
            )
        if token is None and not await client.database.write(accounts.revoke, name):
            raise NotFoundError(
                f"There is no account {name!r}. `batonpass accounts list` shows them."
            )
    if as_json:
        print_json({"name": name})
    else:
        say(f"Revoked {token or name}.")
