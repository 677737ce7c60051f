"""Tells someone who is away that they are needed, that a limit is hit, or that the run is over."""

import contextlib
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

from feature_loop.config import CONFIG_FILE
from feature_loop.engine.budget import SMALLEST_CAP
from feature_loop.errors import ExitCode, RalphError, UsageError
from feature_loop.events import Event
from feature_loop.project.project import Project
from feature_loop.status import FAILED
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Ledger
from feature_loop.text import clip, one_line, printable
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.base import View
from orchestrator.views.plain import summary, warn

_HEADLINES = {
    "answer": "has a question",
    "analysis": "needs its analysis reviewed",
    "audit": "needs a test-audit finding reviewed",
    "approval": "is ready for approval",
    "checkout": "waits for your checkout",
    "red_base": "waits for the base to pass",
    "paused": "is paused",
    "max_iterations": "has used all its calls",
}
_BRIEF_SECONDS = 30  # a back-off shorter than this is no news
_PARTING_SECONDS = 5  # for the last messages to leave
_HURRIED_SECONDS = 1  # the same, after Ctrl-C
_LONGEST_BODY = 1800  # Discord refuses more than 2000 characters

if TYPE_CHECKING:
    from apprise import Apprise


class Channel:
    """One URL, with a thread of its own so that it holds up neither the run nor the other URLs."""

    def __init__(self, number: int, service: "Apprise") -> None:
        self._name, self._service = f"`notify` entry {number}", service
        self._outbox: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._troubles: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def send(self, title: str, body: str) -> None:
        self._outbox.put((title, body))

    def troubles(self) -> Iterator[str]:
        while not self._troubles.empty():
            yield self._troubles.get()

    def close(self) -> None:
        self._outbox.put(None)

    def wait(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))
        if self._thread.is_alive():
            self._troubles.put(f"{self._name} did not answer in time, so a notification may not have arrived.")

    def _deliver(self) -> None:
        while message := self._outbox.get():
            (title, body), sent = message, False
            with contextlib.suppress(Exception):  # a plugin may raise anything, and quote the URL in it
                sent = bool(self._service.notify(body, title, body_format="text", interpret_escapes=False))
            if not sent:
                self._troubles.put(f"A notification to {self._name} failed. Check that URL in {CONFIG_FILE}.")


def open_channels(urls: Sequence[str]) -> list[Channel]:
    """A URL is a secret, so messages name it only by its place in the list."""
    if not urls:
        return []
    try:
        import apprise
    except ImportError as error:
        raise UsageError(
            f"`notify` in {CONFIG_FILE} needs apprise. Install ralph with its extra: 'ralph-feature-loop[notify]'."
        ) from error
    logging.getLogger("apprise").disabled = True  # its lines may quote a URL
    channels = []
    for number, url in enumerate(urls, 1):
        entry = f"`notify` entry {number} in {CONFIG_FILE}"
        if variable := re.fullmatch(r"\$(\w+)", url):
            if not os.environ.get(variable[1]):
                raise UsageError(f"{entry} names {url}, which is not set. Set it, or take the entry out.")
            url = os.environ[variable[1]]
        # Either setting would put a call in a pool of threads, which Python waits for at exit.
        service, valid = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0)), False
        with contextlib.suppress(Exception):
            valid = bool(service.add(url))
        if not valid:
            raise UsageError(f"{entry} is not a URL that apprise can use. Correct it, or take it out.")
        channels.append(Channel(number, service))
    return channels


class Notifier(View):
    """Wraps the real view, and sends what is new since `before`."""

    def __init__(self, view: View, project: Project, channels: list[Channel], before: list[Row], rerun: str) -> None:
        self._view, self._project, self._channels, self._rerun = view, project, channels, rerun
        self._mask = project.logs("").mask
        self._seen = before
        self._told = {_situation(line, line.record) for line in before}
        self._limit: tuple[float, int] | None = None  # the provider's last: its end, and the work done by then
        list(self._news(before))  # counts as told

    def __enter__(self) -> Self:
        self._view.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._view.__exit__(*error)

    def event(self, event: Event) -> None:
        self._view.event(event)

    def update(self, lines: list[Row]) -> None:
        self._view.update(lines)
        self._watch(lines)
        self._record_troubles()

    def finish(self, lines: list[Row], code: ExitCode) -> None:
        self._watch(lines)
        body, interrupted = summary(lines, self._rerun).strip(), code == ExitCode.INTERRUPTED
        if refusal := self._project.state.read().ledger.refusal:
            self._send(
                "the provider refused, so the run has stopped", body if refusal in body else f"{refusal}\n\n{body}"
            )
        else:
            self._send("the run was stopped" if interrupted else "the run has ended", body)
        self._view.finish(lines, code)
        self._close(_HURRIED_SECONDS if interrupted else _PARTING_SECONDS)

    def abort(self, error: RalphError | OSError) -> None:
        """The run ends with no summary. Only the error's first line is sent: the rest is a command's output."""
        cause = str(error).partition("\n")[0].removesuffix(" Its output:")
        self._send("the run has failed", f"{cause}\nNext: {self._rerun or 'ralph status'}")
        self._close(_PARTING_SECONDS)

    def _watch(self, lines: list[Row]) -> None:
        if lines is not self._seen:
            self._seen = lines
            for title, line, command in self._news(lines):
                reason = one_line(line.standing.reason or "", 1000)
                self._send(title, f"{line.id}: {one_line(line.title, 100)}\n{reason}\nNext: {command}")

    def _news(self, lines: list[Row]) -> Iterator[tuple[str, Row, str]]:
        ledger, now = self._project.state.read().ledger, time.time()
        held = ledger.hold is not None and ledger.hold.until > now
        spent = ledger.budget_usd is not None and ledger.budget_usd - ledger.spent_usd < SMALLEST_CAP
        for line in lines:
            standing, status = line.standing, f"ralph status {line.id}"
            headline = _HEADLINES.get(standing.waiting_for or standing.status)
            if standing.waiting_for == "usage_limit":
                if held and self._is_new_limit(lines, ledger, now):
                    yield "every feature waits for the provider's limit", line, "ralph status"
                elif not held and (standing.until or 0) > now + _BRIEF_SECONDS and self._first(line.id, "hourly"):
                    yield f"{line.id} waits for a limit", line, status
            elif standing.status in FAILED and line.record.out_of_money and spent:
                if self._first("budget", ledger.budget_usd):
                    yield "the run's budget is spent", line, "ralph orchestrator --budget USD"
            elif headline and self._first(*_situation(line, standing)):
                yield f"{line.id} {headline}", line, line.next_command or status

    def _first(self, *key: object) -> bool:
        known = key in self._told
        self._told.add(key)
        return not known

    def _is_new_limit(self, lines: list[Row], ledger: Ledger, now: float) -> bool:
        """A limit that is met again, with no work done in between, is still the same one."""
        assert ledger.hold
        if ledger.faults and ledger.hold.until < now + _BRIEF_SECONDS:
            return False
        last, work = self._limit, sum(line.record.output_tokens for line in lines)
        self._limit = ledger.hold.until, work
        return last is None or (last[0] < now and last[1] != work)

    def _send(self, title: str, body: str) -> None:
        # A zero-width space keeps an agent's "@everyone" or "<!channel>" from calling anyone.
        text = re.sub(r"((?<!\w)@|<!)(?=[\w&!])", "\\1\u200b", clip(self._mask(printable(body)), _LONGEST_BODY))
        for channel in self._channels:
            channel.send(one_line(f"ralph in {self._project.root.name}: {title}", 200), text)

    def _record_troubles(self, show: Callable[[str], None] = lambda _: None) -> None:
        for trouble in (trouble for channel in self._channels for trouble in channel.troubles()):
            if self._first(trouble):
                with contextlib.suppress(OSError):
                    show(trouble)
                    self._project.journal.emit("warning", None, trouble)

    def _close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for channel in self._channels:
            channel.close()
        with contextlib.suppress(KeyboardInterrupt):  # the run is over, and keeps its exit code
            for channel in self._channels:
                channel.wait(deadline)
        self._record_troubles(warn)  # no view follows the journal any more


def _situation(line: Row, state: Standing | FeatureRecord) -> tuple[object, ...]:
    """The same wait is news again only after an agent call. The files in the way change as the user works."""
    reason = None if state.waiting_for == "checkout" else state.reason
    return line.id, state.status, state.waiting_for, reason, line.record.calls
