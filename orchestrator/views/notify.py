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
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Ledger
from feature_loop.text import clip, command, one_line, printable
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.base import View
from orchestrator.views.plain import summary, warn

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
    """Check each URL, and open a channel to it. A URL is a secret, so messages name only its place in the list."""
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
        self._told = {_situation(row, row.record) for row in before}
        self._limit: tuple[float, int] | None = None  # the provider's last: its end, and the work done by then
        list(self._news(before))  # counts as told

    def __enter__(self) -> Self:
        self._view.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._view.__exit__(*error)

    def event(self, event: Event) -> None:
        self._view.event(event)

    def update(self, rows: list[Row]) -> None:
        self._view.update(rows)
        self._watch(rows)
        self._record_troubles()

    def finish(self, rows: list[Row], code: ExitCode) -> None:
        self._watch(rows)
        body, interrupted = summary(rows, self._rerun).strip(), code == ExitCode.INTERRUPTED
        ledger = self._project.state.read().ledger
        if cause := ledger.trouble or ledger.refusal:
            title = "trouble has stopped the run" if ledger.trouble else "the provider refused, so the run has stopped"
            self._send(title, body if cause in body else f"{cause}\n\n{body}")
        else:
            self._send("the run was stopped" if interrupted else "the run has ended", body)
        self._view.finish(rows, code)
        self._close(_HURRIED_SECONDS if interrupted else _PARTING_SECONDS)

    def abort(self, error: RalphError | OSError) -> None:
        """The run ends with no summary. Only the error's first line is sent: the rest is a command's output."""
        cause = error.headline if isinstance(error, RalphError) else str(error)
        self._send("the run has failed", f"{cause}\nNext: {self._rerun or 'ralph status'}")
        self._close(_PARTING_SECONDS)

    def _watch(self, rows: list[Row]) -> None:
        if rows is not self._seen:
            self._seen = rows
            for title, row, step in self._news(rows):
                reason = one_line(row.standing.reason or "", 1000)
                self._send(title, f"{row.id}: {one_line(row.title, 100)}\n{reason}\nNext: {step}")

    def _news(self, rows: list[Row]) -> Iterator[tuple[str, Row, str]]:
        """Yield the title, the row and the next command of each thing that has not been told yet."""
        ledger, now = self._project.state.read().ledger, time.time()
        held = ledger.hold is not None and ledger.hold.until > now
        spent = ledger.budget_usd is not None and ledger.budget_usd - ledger.spent_usd < SMALLEST_CAP
        for row in rows:
            standing, status = row.standing, command("status", row.id)
            if standing.waiting_for == "usage_limit":
                if held and self._is_new_limit(rows, ledger, now):
                    yield "every feature waits for the provider's limit", row, "ralph status"
                elif not held and (standing.until or 0) > now + _BRIEF_SECONDS and self._first(row.id, "hourly"):
                    yield row.headline, row, status
            elif standing.cause == "budget_spent" and spent:
                if self._first("budget", ledger.budget_usd):
                    yield "the run's budget is spent", row, "ralph orchestrator --budget USD"
            elif standing.cause == "budget_spent" and ledger.out_of_tokens:
                if self._first("tokens", ledger.budget_tokens):
                    yield "the run's budget is spent", row, "ralph orchestrator --budget-tokens N"
            elif row.needs_person and not row.meaning.ends_with_run and self._first(*_situation(row, standing)):
                yield row.headline, row, row.next_command or status

    def _first(self, *key: object) -> bool:
        """Note that this is being told, and return whether it is the first time."""
        known = key in self._told
        self._told.add(key)
        return not known

    def _is_new_limit(self, rows: list[Row], ledger: Ledger, now: float) -> bool:
        """Return whether the provider's limit is news. One met again with no work done in between is the same one."""
        assert ledger.hold
        if ledger.faults and ledger.hold.until < now + _BRIEF_SECONDS:
            return False
        last, work = self._limit, sum(row.record.output_tokens for row in rows)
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


def _situation(row: Row, state: Standing | FeatureRecord) -> tuple[object, ...]:
    """Return the key by which a wait is told once. The same wait is news again only after an agent call."""
    reason = None if state.waiting_for == "checkout" else state.reason  # it changes as the user works
    return row.id, state.status, state.waiting_for, reason, row.record.calls
