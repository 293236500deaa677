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
from batonpass.protocol.values import Json, encode
from batonpass.store.records import Event, ReviewInfo, RunInfo, stored_run

# By kind of event: its symbol, its text and its colour.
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
    "child": (">", "its child {run} has the status {status}", "cyan"),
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
    if usage.price:
        text += f"  {usage.price}"
    return text


def print_event(event: Event) -> None:
    said = event.typed
    state = f"{event.state or '':<12}"
    if said.kind == "committed":
        confidence = "" if said.confidence is None else f"  confidence {said.confidence:g}"
        repeated = "  done before, so not run again" if said.repeated else ""
        say(f"+ {state} {usage_text(said.usage)}{confidence}{repeated}", fg="green")
    elif said.kind == "learned":
        say(f"+ {state} learned {', '.join(said.keys) or 'nothing'}", fg="green")
        for why in said.dropped:
            say(f"  {'':<12} not kept: {why}", fg="yellow")
    elif event.kind in LINES:
        symbol, template, colour = LINES[event.kind]
        note = f": {said.note}" if said.kind == "decided" and said.note else ""
        say(f"{symbol} {state} {template.format(**dict(said))}{note}", fg=colour)
        if said.kind == "decided":
            for violation in said.overrides:
                say(f"  {'':<12} overriding: {violation}", fg=colour)


def print_briefing(briefing: Briefing) -> None:
    for kind, tokens in briefing.tokens.items():
        line = f"    given {kind}, about {tokens:,} tokens"
        if names := ", ".join(briefing.given.get(kind, [])):
            line += f": {names}"
        say(line, dim=True)
    for name, why in briefing.left_out.items():
        say(f"    left out, {name}: {why}", dim=True)


def print_exchange(exchange: Exchange) -> None:
    question = "" if exchange.name == exchange.state else f", asking for {exchange.name}"
    say(f"=== {exchange.visit} on {exchange.model}{question}", bold=True, fg="green")
    for turn in exchange.request:
        _print_section(turn.role, _turn_text(turn))
    if exchange.tools:
        _print_section("tools", encode(exchange.tools))
    if exchange.output_schema:
        _print_section("schema", encode(exchange.output_schema))
    if exchange.reply:
        _print_section("reply", _turn_text(exchange.reply))
    if exchange.error:
        _print_section("error", exchange.error)
    say()


def _print_section(name: str, text: str) -> None:
    say(f"--- {name}", fg="cyan")
    say(textwrap.indent(text, "    "))  # Indented, so that no text can pass for a heading.


def _turn_text(turn: ExchangeTurn) -> str:
    calls = [_call_text(call["tool"], call["arguments"]) for call in turn.calls]
    lines = [*calls, turn.text] if turn.role == "tool" else [turn.text, *calls]
    lines += [f"[attached: {file}]" for file in turn.attachments]
    return "\n".join(filter(None, lines))


def _call_text(tool: str, arguments: Json) -> str:
    text = arguments if isinstance(arguments, str) else encode(arguments)
    return f"{tool}({text})"


def _signal_command(run: str, name: str) -> str:
    return f"batonpass temporal workflow signal --workflow-id {shlex.quote(run)} --name {name}"


def print_subject(review: ReviewInfo) -> None:
    """Prints what a review is to decide, and what the user has written since."""
    if review.kind != "thread":
        print_value(review.output, indent=4)
    for message in review.unread:
        say(f"  New from {message.author}:", fg="yellow")
        files = [f"[{file.name}]" for file in message.files]
        print_value(" ".join([message.text, *files]), indent=4)
    if review.kind == "thread":
        signal = _signal_command(review.run, "say")
        example = '{"text": "...", "by": "YOUR NAME"}'
        say(f"  Answer in the console, or with: {signal} --input '{example}'")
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
    console = Console()
    events = client.events(run)
    doing = "waiting for a worker"
    while True:
        has_spinner = console.is_terminal and not quiet
        with console.status(doing) if has_spinner else nullcontext():
            event = await anext(events, None)
        if event and not quiet:
            print_event(event)
            if event.kind == "entered" and event.state:
                doing = event.state
            if event.kind in ("review_opened", "child"):
                for review in await client.reviews(run=run):
                    if _is_about(event, review):
                        await on_review(review)
        if event is None or event.kind == "parked":
            info = await client.get_run(run)
            if event is None or info.status == "parked":
                return info


def _is_about(event: Event, review: ReviewInfo) -> bool:
    """Whether an event names this review, or the child run that it belongs to."""
    return review.id == event.details.get("review") or review.run == event.details.get("run")


async def _explain_waits(client: Client, run: RunInfo) -> None:
    row = await client.database.read(stored_run, run.key)
    visits = row.checkpoint.active.values() if row.checkpoint else ()
    for visit in visits:
        if visit.phase != "wait":
            continue
        if shape := row.plan.steps[visit.state].output:
            signal = _signal_command(run.id, "message")
            say(f"To answer it: {signal} --input {shlex.quote(encode(blank_message(shape)))}")
        if visit.attempt.due:
            due = datetime.fromtimestamp(visit.attempt.due).astimezone()
            say(f"It waits until {due:%Y-%m-%d %H:%M %Z}.")


async def print_result(client: Client, run: RunInfo) -> None:
    if run.open:
        doing = "waiting for review" if run.status == "review" else run.status
        say(f"\n{run.id} is {doing} in {', '.join(run.states)}.", bold=True)
        await _explain_waits(client, run)
    else:
        result = await client.result(run.key)
        verb = "has" if run.status == "failed" else "is"
        say(f"\n{run.id} {verb} {run.status}. {run.reason}".rstrip(), bold=True)
        if result.output is not None:
            print_value(result.output)
        if result.usage:
            say(f"Total: {usage_text(Usage(**result.usage)).strip()}")
        if result.degraded:
            say(f"Degraded: {', '.join(result.degraded)}", fg="yellow")
    if run.cause:
        say(f"To resume it: batonpass dead-letters retry {shlex.quote(run.id)}")
