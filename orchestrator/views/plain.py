"""Plain lines, for logs and pipes, and the summary that closes a run."""

import sys

from feature_loop.errors import ExitCode
from feature_loop.events import ICONS, Event
from feature_loop.text import count, dollars, one_line, printable
from orchestrator.board.rows import Row, total_cost
from orchestrator.views.base import View


class QuietView(View):
    sums_up = True

    def __init__(self, rerun: str) -> None:
        self._rerun = rerun

    def finish(self, lines: list[Row], code: ExitCode) -> None:
        if self.sums_up:
            print(summary(lines, self._rerun), flush=True)


class PlainView(QuietView):
    def __init__(self, rerun: str, verbose: bool) -> None:
        super().__init__(rerun)
        self._verbose = verbose
        self._waits: set[str] = set()  # the reasons that have been given

    def event(self, event: Event) -> None:
        if event.type == "waiting":
            self._waits.add(event.message)
        if self._verbose or event.type != "agent":
            subject = f"{one_line(event.feature)}  " if event.feature else ""
            print(f"{event.time:%H:%M:%S} {ICONS[event.type]} {subject}{event.message}", flush=True)
        if self._verbose and event.signal:
            print(f"<phase>{event.signal}</phase>", flush=True)

    def update(self, lines: list[Row]) -> None:
        """A limit that an earlier run met has no event in this one, which would wait for hours without a word."""
        for standing in (line.standing for line in lines if line.standing.waiting_for == "usage_limit"):
            if (reason := one_line(standing.reason or "", 600)) not in self._waits:
                self.event(Event(type="waiting", message=reason))


def warn(message: str) -> None:
    print(f"ralph: {printable(message)}", file=sys.stderr)


def summary(lines: list[Row], rerun: str, preparing: bool = False) -> str:
    if not lines:
        return "Nothing to do: no feature is pending. `ralph status` shows them all."
    done = [line for line in lines if line.standing.status == "complete" and not line.standing.reason]
    rest = [line for line in lines if not line.standing.at_goal or line.standing.reason]
    cost = f" Cost: {dollars(total_cost(lines))}." if any(line.record.calls for line in lines) else ""
    text = ["", f"{len(done)} of {count(len(lines), 'feature')} complete.{cost}"]
    if preparing:
        prepared = [one_line(line.id) for line in lines if line.standing.prepared]
        names = f": {', '.join(prepared)}" if prepared else ""
        text[1] = f"{len(prepared)} of {count(len(lines), 'feature')} prepared{names}.{cost}"
        text += [] if rest else ["No question is open. To build: ralph orchestrator"]
    if done:
        text += ["", "Landed:"]
        width = max(len(line.id) for line in done)
        for line in done:
            record = line.record
            figures = [f"{record.work.tasks_done}/{record.work.tasks_total} tasks", count(record.calls, "call")]
            figures += [] if record.cost_usd is None else [dollars(record.cost_usd)]
            text.append(f"  {one_line(line.id):{width}}  {one_line(line.title, 60)} ({', '.join(figures)})")
    if broke := [line for line in lines if line.failed_on_base]:
        text += ["", "Merged untested, and the base then FAILED the gates:"]
        for line in broke:
            text.append(f"  {one_line(line.id)}  See .ralph/logs/{one_line(line.id)}/gates.log, and commit a fix.")
    if rest:
        text += ["", "Not finished:", *(explain(line) for line in rest)]
        text += ["", f"To carry on: {rerun}"] if rerun else []
    if not preparing and any(line.record.calls for line in lines) and rerun:
        text += ["", "The evidence, on one page: ralph report --open"]
    return "\n".join(text)


def explain(line: Row) -> str:
    """A feature's status, the reason for it, and the next command."""
    where = f" in {line.record.work.phase}" if line.record.started_at else ""
    parts = [f"  {one_line(line.id)}  {status_word(line)}{where}"]
    if line.standing.reason:
        parts.append(f"    {one_line(line.standing.reason, 1000)}")
    if line.next_command:
        parts.append(f"    Next: {one_line(line.next_command)}")
    return "\n".join(parts)


def status_word(line: Row) -> str:
    return "held back" if line.standing.faulty else line.standing.status.replace("_", " ")
