"""The demo: the starter's `content` pipeline on a real model, with one review."""

import logging
import sys
import time
from contextlib import AsyncExitStack, suppress

import typer

from batonpass.application import working
from batonpass.cli.common import CTRL_C_SECONDS, print_value, read_line, say
from batonpass.cli.event_lines import follow, print_result
from batonpass.cli.loading import load_application, starter_folder
from batonpass.client import Client
from batonpass.errors import BatonpassError, RefusedError
from batonpass.runtime.worker.plugin import Plugin
from batonpass.settings import Settings
from batonpass.stack.discovery import connect, running_stack
from batonpass.stack.embedded import embedded_stack
from batonpass.stack.service import free_port, port_is_free
from batonpass.stack.signals import until_interrupted
from batonpass.store.records import ReviewInfo

REQUEST = {
    "user": "demo",
    "brief": "How to find slow queries in PostgreSQL",
    "conversation": (
        "User: My readers are backend developers.\nAssistant: Noted.\nUser: I prefer a plain tone."
    ),
    "review": True,
}
CAVEAT = (
    "This runs on a very small model on your CPU. "
    "It shows the machinery working, with no key and no account.\n"
    "Its posts are thin and may be wrong, and its confidence means little. "
    "For real work, set BATONPASS_MODEL.\n"
)


async def run_demo(*, ask: bool) -> None:
    # With its own queue, this worker takes no task from another application in the same home.
    settings = Settings.load().model_copy(update={"task_queue": "batonpass-demo"})
    if settings.model.startswith("local"):
        say(CAVEAT, dim=True)
    plugin = Plugin(load_application(starter_folder()), settings, guest=True)
    async with until_interrupted(), AsyncExitStack() as stack:
        await plugin.check()
        stack.push_async_callback(plugin.aclose)
        await plugin.prepare_models()
        addresses = running_stack(settings.home)
        if addresses is None:
            embedded = embedded_stack(settings, port=_port(7233), ui_port=_port(8233))
            addresses = await stack.enter_async_context(embedded)
        temporal = await connect(settings, address=addresses.temporal)
        logging.getLogger("batonpass").setLevel(logging.ERROR)
        await stack.enter_async_context(working(temporal, plugin, CTRL_C_SECONDS))
        client = await stack.enter_async_context(Client.connect(settings, temporal=temporal))
        started = time.monotonic()
        run = await client.start("content", REQUEST)
        stack.push_async_callback(_abandon, client, run)
        say(f"\nBrief: {REQUEST['brief']}", bold=True)
        say(f"Watch it at {addresses.ui}/namespaces/default/workflows/{run}\n")
        ended = await follow(
            client,
            run,
            on_review=lambda review: _review(client, review, ask and sys.stdin.isatty()),
        )
        await print_result(client, ended)
        say(f"\nThe run took {time.monotonic() - started:.0f} s. Next: `batonpass init my-app`.")
        if ended.status not in ("done", "rejected"):
            raise typer.Exit(1)


def _port(usual: int) -> int:
    return usual if port_is_free(usual) else free_port()


async def _abandon(client: Client, run: str) -> None:
    """Cancels the run, so that an interrupted demo does not carry on during the next one."""
    with suppress(BatonpassError):
        await client.cancel(run)


async def _review(client: Client, review: ReviewInfo, ask: bool) -> None:
    print_value(review.output, indent=4)
    note = ""
    if ask:
        say("  Press Enter to approve, or type a note to reject: ", nl=False, bold=True)
        note = (await read_line()).strip()
    else:
        say("  Nobody is being asked, so the demo approves.", dim=True)
    try:
        if note:
            await client.decide(review.id, "reject", by="demo", note=note)
        else:
            await client.decide(review.id, "approve", by="demo")
    except RefusedError as refusal:
        say(f"  {refusal}")
