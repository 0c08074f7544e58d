"""Shows a reply as it is written. Finished blocks go to the scrollback, and only the last one is redrawn."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.segment import SegmentLines
from rich.spinner import Spinner

from workings.cli.chat.exchange import Exchange
from workings.cli.chat.markdown import markdown, split_finished
from workings.cli.rollout import panels
from workings.cli.terminal import plain
from workings.common.plurals import counted
from workings.events import Event, TextDelta, ToolFinished, ToolStarted
from workings.trace import StopReason
from workings.turn import ToolCall, Turn

_RESULT_LINES = 24
_RESULT_CHARS = 3000
_ENDINGS = {
    StopReason.MAX_STEPS: "Stopped at the limit of steps (--max-steps).",
    StopReason.MAX_TOKENS: "Stopped at the limit of tokens (--max-turn-tokens, --max-tokens or --budget).",
    StopReason.TIMEOUT: "Stopped at the limit of time (--max-seconds).",
    StopReason.CONTEXT_OVERFLOW: "This message and its reply do not fit the model's context. Your history is kept.",
    StopReason.DONE: "A tool ended the episode.",
    StopReason.TOOL_CALLS: "The model called functions that are only declared.",
    StopReason.CANCELLED: "Cancelled.",
}


def why_unanswered(exchange: Exchange) -> str | None:
    reason = exchange.trajectory.stop_reason
    return _ENDINGS.get(reason) if reason else None


def some(names: Sequence[str]) -> str:
    return f"{', '.join(names[:8])}{', …' if names[8:] else ''}"


class View:
    """A listener. Use it inside `working`."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._text = ""
        self._thinking = False
        self._calls_shown: list[ToolCall] = []
        self._spinner = Spinner("dots", style="cyan")
        self._activity = ""
        self._started = 0.0
        self._live: Live | None = None

    def say(self, text: str, style: str = "dim") -> None:
        self._flush()
        self.console.print(plain(text, style))

    def say_unbroken(self, text: str) -> None:
        """A line that will be copied, so only the terminal may wrap it."""
        self.console.print(plain(text, "dim"), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(text, "yellow")

    @contextmanager
    def working(self, activity: str) -> Iterator[None]:
        self._activity, self._started = activity, time.monotonic()
        if self.console.is_terminal and not self.console.is_dumb_terminal:
            self._live = Live(self, console=self.console, transient=True, refresh_per_second=10)
            self._live.start(refresh=True)
        try:
            yield
        finally:
            self._flush()
            if self._live:
                self._live.stop()
            self._live = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a question."""
        live, self._live = self._live, None
        if live:
            live.stop()
        try:
            yield
        finally:
            if live:
                self._live = live
                live.start()

    def __call__(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._write(event)
        elif isinstance(event, ToolStarted):
            self.show_call(event.call)
        elif isinstance(event, ToolFinished):
            title = plain(f"{event.call.name} {'failed' if event.observation.error else 'gave'}")
            colour = "red" if event.observation.error else "green"
            body = plain(_shortened(event.observation.content.rstrip()))
            self.console.print(Panel(body, title=title, title_align="left", border_style=colour))
        else:
            self._flush()
            self._calls_shown.clear()
            if recap := event.step.recap:
                done = "older turns were summarised" if recap.summarised else "long tool results were shortened"
                self.warn(f"To fit the context, {done}. Variables, files and the saved chat are kept whole.")

    def show_call(self, call: ToolCall) -> None:
        """The whole of it, once, whether or not approval is asked first."""
        self._flush()
        if not any(call is shown for shown in self._calls_shown):
            self._calls_shown.append(call)
            self.console.print(*panels(Turn("", "", calls=(call,)).as_message()))

    def summarise(self, exchange: Exchange, context: int | None) -> None:
        """After `working`."""
        if ending := why_unanswered(exchange):
            self.warn(ending)
        calls = sum(len(step.observations) for step in exchange.steps)
        facts = [counted(exchange.tokens, "token"), f"{time.monotonic() - self._started:.1f} s"]
        facts += [counted(calls, "call")] if calls else []
        if used := exchange.context_used:
            facts.append(f"context {used:,} of {context:,}" if context else f"context {used:,}")
        self.say(" · ".join(facts))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """The unfinished block, cut to the screen: what scrolled off could not be redrawn."""
        text, room = self._text.strip(), max(console.height - 3, 1)
        if text:
            tail = "\n".join(text[-room * console.width :].split("\n")[-room:])
            block = self._block(text) if tail == text else plain(tail, "dim")
            yield SegmentLines(console.render_lines(block, options, pad=False)[-room:], new_lines=True)
        self._spinner.text = plain(f"{self._activity} {time.monotonic() - self._started:.0f} s, Ctrl-C cancels", "dim")
        yield self._spinner

    def _write(self, delta: TextDelta) -> None:
        if delta.thinking != self._thinking:
            self._flush()
            self._thinking = delta.thinking
        self._text += delta.text
        # Parsing only once the line after a blank one is whole keeps a long block from being parsed at every token.
        if "\n" in delta.text and "\n\n" in self._text[-len(delta.text) - 2000 :].rpartition("\n")[0]:
            finished, self._text = split_finished(self._text)
            if finished.strip():
                self.console.print(self._block(finished), "")

    def _flush(self) -> None:
        text, self._text = self._text, ""
        if text.strip():
            self.console.print(self._block(text))

    def _block(self, text: str) -> RenderableType:
        return plain(text.strip(), "dim italic") if self._thinking else markdown(text)


def _shortened(text: str) -> str:
    """The start and the end of a long result. The model reads all of it."""
    half = _RESULT_CHARS // 2
    start = "\n".join(text[:half].split("\n")[: _RESULT_LINES // 2])
    end = "\n".join(text[-half:].split("\n")[-_RESULT_LINES // 2 :])
    hidden = len(text) - len(start) - len(end)
    return f"{start}\n… {hidden:,} more characters …\n{end}" if hidden > 80 else text
