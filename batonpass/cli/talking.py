"""A conversation in a terminal.

One task reads what is typed, and another prints the thread as it changes.
"""

import asyncio
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from batonpass.cli.common import read_line, say
from batonpass.cli.event_lines import LINES, explain_review, print_event, print_result
from batonpass.client import Client, writing
from batonpass.client.news import Dropped, News, Reader, ThreadSnapshot, ToolCalled, Wrote
from batonpass.errors import InputError
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, gist
from batonpass.store.records import Event
from batonpass.store.threads import ThreadCall, ThreadMessage

_PROMPT = "> "
# These events are printed before the messages that they lead to.
_CAUSES = ("decided", "taken_over", "handed_off")


@dataclass
class Screen:
    """Keeps track of the line that is unfinished, which is a reply's or the prompt's."""

    is_terminal: bool
    _writing: str | None = None  # The id of the reply that is being printed.
    _is_prompting: bool = False

    def new_line(self) -> None:
        if self._is_prompting:
            print("\r\x1b[K", end="", flush=True)
        elif self._writing:
            say()
        self._writing = None
        self._is_prompting = False

    def prompt(self) -> None:
        if self.is_terminal and not (self._is_prompting or self._writing):
            say(_PROMPT, nl=False, bold=True)
            self._is_prompting = True

    def typed(self) -> None:
        """Notes that a line was entered, whose end a terminal has echoed."""
        if self.is_terminal:
            self._is_prompting = False

    def note(self, text: str, **style: Json) -> None:
        self.new_line()
        style = style or {"dim": True}
        say(text, **style)

    def show(self, news: News, *, has_several_voices: bool) -> None:
        match news:
            case Wrote():
                self._write(news, has_several_voices=has_several_voices)
            case Dropped():
                self._end("  (taken back)")
            case ToolCalled():
                self.note(f"  calling {news.tool}")
            case ThreadCall(is_tool=True, waits=False):
                self.note(f"  {news.tool}: {gist(news.error or news.result, 100)}")
            case ThreadMessage(role="user"):
                files = [f"[{file.name}]" for file in news.files]
                self.note(" ".join([_PROMPT + news.text, *files]), bold=True)
            case ThreadMessage():
                self._end("  (stopped)" if news.stopped else "")

    def _write(self, piece: Wrote, *, has_several_voices: bool) -> None:
        if self._writing != piece.id:
            self.new_line()
            if piece.role == "staff":
                say(f"{piece.author} (staff): ", nl=False, fg="magenta")
            elif has_several_voices:
                say(f"{piece.author}: ", nl=False, fg="green")
        self._writing = piece.id
        say(piece.text, nl=False)

    def _end(self, note: str) -> None:
        if self._writing:
            say(note, dim=True)
            self._writing = None


@dataclass
class Conversation:
    client: Client
    pipeline: str
    plan: Plan
    input: dict[str, Json]
    run: str | None
    _screen: Screen = field(default_factory=lambda: Screen(sys.stdin.isatty()))
    # The ids of the messages that are on the screen already.
    _typed: set[str] = field(default_factory=set)
    _awaited: str | None = None  # The last of those, until it has been answered or refused.
    _is_users_turn: asyncio.Event = field(default_factory=asyncio.Event)
    _interrupted: asyncio.Event = field(default_factory=asyncio.Event)
    _has_stopped: bool = False

    async def converse(self, *, resumed: bool) -> None:
        if not resumed and not await self._begin():
            return
        assert self.run is not None
        with suppress(NotImplementedError):  # On Windows, Ctrl-C leaves.
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._interrupted.set)
        tasks = [
            asyncio.create_task(self._follow(self.run, resumed=resumed)),
            asyncio.create_task(self._send_lines(self.run)),
            asyncio.create_task(self._stop_on_interrupt(self.run)),
        ]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        self._screen.new_line()
        for task in done:
            task.result()
        info = await self.client.get_run(self.run)
        if info.open:
            say(f"(The run is still open. Go on with --id {self.run})", dim=True)
        else:
            await print_result(self.client, info)

    async def _begin(self) -> bool:
        """Starts the run with the first message. Returns False if the input ended before one."""
        while text := await self._next_line():
            try:
                first = writing.opening(self.plan, text)
                message = None if first else self._message(text)
                self.run = await self.client.start(
                    self.pipeline, (first or {}) | self.input, id=self.run, message=message
                )
            except InputError as error:
                self._screen.note(str(error), fg="yellow")
            else:
                self._screen.note(f"(run {self.run})")
                return True
        return False

    def _message(self, text: str) -> dict[str, Json]:
        message = writing.message(self.plan, text) | {"id": uuid4().hex}
        self._typed.add(message["id"])
        self._awaited = message["id"]
        self._has_stopped = False
        self._is_users_turn.clear()
        return message

    async def _next_line(self) -> str:
        """The next line that is not blank, or an empty string at the end of the input."""
        while True:
            if self.run is None or self._is_users_turn.is_set():
                self._screen.prompt()
            line = await read_line()
            if line:
                self._screen.typed()
            if not line.isspace():
                return line.strip()

    async def _send_lines(self, run: str) -> None:
        """Sends each line as a message, until the input ends.

        A person may write at any time. Lines from a file or a pipe each wait for the answer to the
        one before.
        """
        while True:
            if not self._screen.is_terminal:
                await self._is_users_turn.wait()
            text = await self._next_line()
            if not text:
                return
            try:
                await self.client.send(run, self._message(text))
            except InputError as error:
                self._screen.note(str(error), fg="yellow")
                self._awaited = None
                self._is_users_turn.set()

    async def _stop_on_interrupt(self, run: str) -> None:
        """Ctrl-C stops a reply. With none to stop, or a second time, it leaves."""
        while True:
            await self._interrupted.wait()
            if self._is_users_turn.is_set() or self._has_stopped:
                return
            self._interrupted.clear()
            self._has_stopped = True
            await self.client.stop(run)

    async def _follow(self, run: str, *, resumed: bool) -> None:
        reader = Reader()
        async for now in self.client.follow_thread(run, None if resumed else 0):
            if now.thread.plan and now.thread.plan.steps:
                self.plan = now.thread.plan
            if not resumed and now.thread.messages and not self._starts_with_a_wait():
                # The first line was sent as the run's input, so its id was not known until now.
                self._typed.add(now.thread.messages[0].id)
            has_several_voices = len({source.root for source in now.thread.sides.assistant}) > 1
            for event in now.events:
                if event.kind in _CAUSES:
                    await self._print_event(event)
            for news in reader.news(now):
                if news.id not in self._typed:
                    self._screen.show(news, has_several_voices=has_several_voices)
            for event in now.events:
                if event.kind not in _CAUSES:
                    await self._print_event(event)
            self._note_turn(now)

    def _starts_with_a_wait(self) -> bool:
        return self.plan.steps[self.plan.start].kind == "wait"

    async def _print_event(self, event: Event) -> None:
        said = event.typed
        if said.kind == "refused" and said.id == self._awaited:
            self._awaited = None
        # The thread itself shows what was said, and that a reply was stopped.
        if said.kind not in LINES or said.kind in ("said", "stopped"):
            return
        self._screen.new_line()
        print_event(event)
        if said.kind == "review_opened":
            for review in await self.client.reviews(run=self.run):
                if review.id == said.review:
                    await explain_review(review)

    def _note_turn(self, now: ThreadSnapshot) -> None:
        if self._awaited and now.has_answered(self._awaited):
            self._awaited = None
        is_answered = self._awaited is None
        is_stored = is_answered or self._awaited in now.thread.turns
        if (is_answered and now.is_users_turn) or (now.is_stuck and is_stored):
            self._has_stopped = False
            self._is_users_turn.set()
            self._screen.prompt()
        else:
            self._is_users_turn.clear()
