"""A run's events as lines on a terminal."""

import shlex
import textwrap
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from datetime import datetime

from rich.console import Console

from batonpass.cli.common import print_value, say
from batonpass.client import Client
from batonpass.machine.engine.views import blank_message
from batonpass.protocol.exchanges import Exchange, ExchangeTurn
from batonpass.protocol.outcomes import Briefing, Usage
from batonpass.protocol.values import encode
from batonpass.store.records import Event, ReviewInfo, RunInfo, stored_run

LINES = {
    "retrying": ("~", "will try again. {cause}: {message}", "yellow"),
    "falling_back": ("~", "{cause}; trying the fallback model", "yellow"),
    "degraded": ("~", "{how}", "yellow"),
    "review_opened": ("?", "waits for a person. {reason}", "cyan"),
    "review_reminded": ("?", "is still waiting for a person", "cyan"),
    "review_escalated": ("?", "escalated to {to}", "cyan"),
    "decided": (">", "{decision} by {by}", "cyan"),
    "timed_out": ("~", "no message came in time", "yellow"),
    "parked": ("!", "parked. {cause}: {message}", "red"),
    "stuck": ("!", "{message}", "red"),
    "child": (">", "its child {run} is {status}", "cyan"),
    "handed_off": (">", "hands the thread to {to}", "cyan"),
    "said": (">", "{author} said: {text}", "cyan"),
    "stopped": ("~", "its reply was stopped ({cause})", "yellow"),
    "upgraded": (">", "moved to today's pipeline", "cyan"),
    "taken_over": (">", "{by} has taken the thread over", "cyan"),
    "handed_back": (">", "{by} has handed the thread back", "cyan"),
    "withdrawn": (">", "{call} was withdrawn by {by}", "cyan"),
    "retried": (">", "retried", "cyan"),
    "refused": ("!", "refused a `{signal}` signal: {reason}", "yellow"),
}


def usage_text(usage: Usage) -> str:
    text = f"{usage.seconds:6.1f} s"
    if usage.requests:
        cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
        reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
        text += (
            f"  {usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{reasoning}"
        )
    return text + (f"  {usage.price}" if usage.price else "")


def print_event(event: Event) -> None:
    said, state = event.typed, f"{event.state or '':<12}"
    if said.kind == "committed":
        confidence = "" if said.confidence is None else f"  confidence {said.confidence:g}"
        repeated = "  done before, so not run again" * said.repeated
        say(f"+ {state} {usage_text(said.usage)}{confidence}{repeated}", fg="green")
    elif said.kind == "learned":
        say(f"+ {state} learned {', '.join(said.keys) or 'nothing'}", fg="green")
        for why in said.dropped:
            say(f"  {'':<12} not kept: {why}", fg="yellow")
    elif event.kind in LINES:
        mark, template, colour = LINES[event.kind]
        note = f": {said.note}" if said.kind == "decided" and said.note else ""
        say(f"{mark} {state} {template.format(**dict(said))}{note}", fg=colour)
        for violation in said.overrides if said.kind == "decided" else []:
            say(f"  {'':<12} overriding: {violation}", fg=colour)


def print_briefing(briefing: Briefing) -> None:
    for kind, tokens in briefing.tokens.items():
        names = ", ".join(briefing.given.get(kind, []))
        say(f"    given {kind}, about {tokens:,} tokens{': ' * bool(names)}{names}", dim=True)
    for name, why in briefing.left_out.items():
        say(f"    left out, {name}: {why}", dim=True)


def print_exchange(exchange: Exchange) -> None:
    question = "" if exchange.name == exchange.state else f", asking for {exchange.name}"
    say(f"=== {exchange.visit} on {exchange.model}{question}", bold=True, fg="green")
    offered = [("tools", exchange.tools), ("schema", exchange.output_schema)]
    parts: list[tuple[str, str]] = [(said.role, _spoken(said)) for said in exchange.request]
    parts += [(name, encode(value)) for name, value in offered if value]
    parts += [("reply", _spoken(exchange.reply))] if exchange.reply else []
    for name, text in [*parts, *([("error", exchange.error)] if exchange.error else [])]:
        say(f"--- {name}", fg="cyan")
        say(textwrap.indent(text, "    "))  # So that no text can pass for a heading.
    say()


def _spoken(said: ExchangeTurn) -> str:
    given = [(call["tool"], call["arguments"]) for call in said.calls]
    calls = [
        f"{tool}({arguments if isinstance(arguments, str) else encode(arguments)})"
        for tool, arguments in given
    ]
    lines = [*calls, said.text] if said.role == "tool" else [said.text, *calls]
    return "\n".join(filter(None, [*lines, *(f"[attached: {file}]" for file in said.attachments)]))


def print_subject(review: ReviewInfo) -> None:
    """What is to be decided, and what the user has written since."""
    if review.kind != "thread":
        print_value(review.output, indent=4)
    for message in review.unread:
        say(f"  New from {message.author}:", fg="yellow")
        print_value(
            " ".join([message.text, *(f"[{file.name}]" for file in message.files)]), indent=4
        )
    if review.kind == "thread":
        signal = (
            f"batonpass temporal workflow signal --workflow-id {shlex.quote(review.run)} --name say"
        )
        say(
            f"""  Answer in the console, or with: {signal} --input '{{"text": "...", "by": "YOUR NAME"}}'"""
        )
        say(f"  Hand it back with: batonpass review {review.id} approve")


async def explain_review(review: ReviewInfo) -> None:
    print_subject(review)
    if review.kind != "thread":
        say(f"  Decide in another terminal: batonpass review {review.id} approve", bold=True)


async def follow(
    client: Client,
    run: str,
    *,
    on_review: Callable[[ReviewInfo], Awaitable[None]] = explain_review,
    quiet: bool = False,
) -> RunInfo:
    """Prints a run's progress until it ends or parks."""
    console, events = Console(), client.events(run)
    doing = "waiting for a worker"
    while True:
        with console.status(doing) if console.is_terminal and not quiet else nullcontext():
            event = await anext(events, None)
        if event and not quiet:
            print_event(event)
            doing = event.state if event.kind == "entered" and event.state else doing
            for review in (
                await client.reviews(run=run) if event.kind in ("review_opened", "child") else []
            ):
                if review.id == event.details.get("review") or review.run == event.details.get(
                    "run"
                ):
                    await on_review(review)
        if event is None or event.kind == "parked":
            info = await client.get_run(run)
            if event is None or info.status == "parked":
                return info


async def _explain_waits(client: Client, run: RunInfo) -> None:
    row = await client.database.read(stored_run, run.key)
    visits = row.checkpoint.active.values() if row.checkpoint else ()
    for visit in (visit for visit in visits if visit.phase == "wait"):
        if shape := row.plan.steps[visit.state].output:
            signal = f"batonpass temporal workflow signal --workflow-id {shlex.quote(run.id)} --name message"
            say(f"To answer it: {signal} --input {shlex.quote(encode(blank_message(shape)))}")
        if visit.attempt.due:
            say(
                f"It waits until {datetime.fromtimestamp(visit.attempt.due).astimezone():%Y-%m-%d %H:%M %Z}."
            )


async def print_result(client: Client, run: RunInfo) -> None:
    if run.open:
        doing = "waiting for review" if run.status == "review" else run.status
        say(f"\n{run.id} is {doing} in {', '.join(run.states)}.", bold=True)
        await _explain_waits(client, run)
    else:
        result = await client.result(run.key)
        say(
            f"\n{run.id} {'has' if run.status == 'failed' else 'is'} {run.status}. {run.reason}".rstrip(),
            bold=True,
        )
        if result.output is not None:
            print_value(result.output)
        if result.usage:
            say(f"Total: {usage_text(Usage(**result.usage)).strip()}")
        if result.degraded:
            say(f"Degraded: {', '.join(result.degraded)}", fg="yellow")
    if run.cause:
        say(f"To resume it: batonpass dead-letters retry {shlex.quote(run.id)}")
