"""Plain lines, for logs and pipes, and the summary that closes a run."""

import sys
from collections.abc import Sequence

from feature_loop.engine.signals import stated_warnings
from feature_loop.errors import ExitCode
from feature_loop.events import ICONS, Event
from feature_loop.project.project import Project
from feature_loop.text import clip, command, count, dollars, known_cost, one_line, printable
from orchestrator.board.morning import Review, approve_command, review_order
from orchestrator.board.rows import Row, total_cost
from orchestrator.views.base import View

_WARNINGS_SHOWN = 3  # for each feature


class QuietView(View):
    sums_up = True

    def __init__(self, project: Project, rerun: str) -> None:
        self._project = project
        self._rerun = rerun

    def finish(self, rows: list[Row], code: ExitCode) -> None:
        if self.sums_up:
            print(summary(rows, self._rerun, reviews=review_order(self._project, rows)), flush=True)


class PlainView(QuietView):
    def __init__(self, project: Project, rerun: str, verbose: bool) -> None:
        super().__init__(project, rerun)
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

    def update(self, rows: list[Row]) -> None:
        """Tell of a limit that an earlier run met. It has no event in this one, which would wait without a word."""
        for row in rows:
            if row.standing.waiting_for != "usage_limit":
                continue
            reason = one_line(row.standing.reason or "", 600)
            if reason not in self._waits:
                self.event(Event(type="waiting", message=reason))


def warn(message: str) -> None:
    print(f"ralph: {printable(message)}", file=sys.stderr)


def progress(message: str) -> None:
    """Say what is under way, apart from the command's own output."""
    print(f"… {one_line(message, 600)}", file=sys.stderr, flush=True)


def cost_remark(rows: list[Row]) -> str:
    """Return the sentence on cost that ends a heading, unless no call was made."""
    return f" Cost: {dollars(total_cost(rows))}." if any(row.record.calls for row in rows) else ""


def summary(rows: list[Row], rerun: str, preparing: bool = False, reviews: Sequence[Review] = ()) -> str:
    """Sum up a run: what landed, what did not and why, and how to carry on."""
    if not rows:
        return "Nothing to do: no feature is pending. `ralph status` shows them all."
    done = [row for row in rows if row.standing.status == "complete" and not row.standing.reason]
    rest = [row for row in rows if not row.standing.at_goal or row.standing.reason]
    cost = cost_remark(rows)
    text = ["", f"{len(done)} of {count(len(rows), 'feature')} complete.{cost}"]
    if preparing:
        prepared = [one_line(row.id) for row in rows if row.standing.prepared]
        names = f": {', '.join(prepared)}" if prepared else ""
        text[1] = f"{len(prepared)} of {count(len(rows), 'feature')} prepared{names}.{cost}"
        if not rest:
            text.append("No question is open. To build: ralph orchestrator")
    if done:
        text += ["", "Landed:"]
        width = max(len(row.id) for row in done)
        for row in done:
            record = row.record
            figures = [f"{record.work.tasks_done}/{record.work.tasks_total} tasks", count(record.calls, "call")]
            if record.cost_usd is not None:
                figures.append(known_cost(record.cost_usd, record.unpriced_calls))
            if record.unpriced_calls and record.input_tokens:
                figures.append(f"{record.input_tokens + record.output_tokens:,} tokens")
            text.append(f"  {one_line(row.id):{width}}  {one_line(row.title, 60)} ({', '.join(figures)})")
    if broke := [row for row in rows if row.failed_on_base]:
        text += ["", "Merged untested, and the base then FAILED the gates:"]
        for row in broke:
            text.append(f"  {one_line(row.id)}  See .ralph/logs/{one_line(row.id)}/gates.log, and commit a fix.")
    if warnings := [line for row in rows for line in _builders_warnings(row)]:
        text += ["", "From the builders, unchecked:", *warnings]
    if rest:
        if others := not_in_order(rest, reviews):
            text += ["", "Not finished:", *map(explain, others)]
        if reviews:
            text += ["", *morning_order(reviews)]
        if rerun:
            text += ["", f"To carry on: {rerun}"]
    if not preparing and any(row.record.calls for row in rows) and rerun:
        text += ["", "The evidence, on one page: ralph report --open"]
    return "\n".join(text)


def morning_order(reviews: Sequence[Review]) -> list[str]:
    """List what awaits approval, in the order in which to review it, and the commands for that."""
    cells = [(f"{number}.", one_line(r.row.id), r.size, r.proof) for number, r in enumerate(reviews, 1)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["Ready for approval, in this order:"]
    for review, line in zip(reviews, cells, strict=True):
        padded = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        lines.append(f"  {'  '.join(padded)}  {one_line('; '.join(review.remarks))}".rstrip())
    lines.append(f"  To look:     {one_line(command('show', reviews[0].row.id))}")
    if approval := approve_command(reviews):
        lines.append(f"  To approve:  {printable(approval)}")
    return lines


def not_in_order(rows: list[Row], reviews: Sequence[Review]) -> list[Row]:
    """Leave out the rows of which the morning's order says all. One with a PR has more to tell."""
    listed = {review.row.id for review in reviews if not review.row.record.pull}
    return [row for row in rows if row.id not in listed]


def _builders_warnings(row: Row) -> list[str]:
    """List the warnings of a built feature's agent. If it has marked none, and has not said so, any word may be one."""
    work = row.record.work
    if row.standing.cause == "undone" or not (work.proposed and work.summary):
        return []
    warnings = stated_warnings(work.summary)
    if warnings is None:
        warnings = [work.summary]
    lines = [f"    - {one_line(clip(warning, 400), 500)}" for warning in warnings[:_WARNINGS_SHOWN]]
    if len(warnings) > _WARNINGS_SHOWN:
        lines.append(f"    And {len(warnings) - _WARNINGS_SHOWN} more: {one_line(command('show', row.id))}")
    return [f"  {one_line(row.id)}", *lines] if lines else []


def explain(row: Row) -> str:
    """Describe a feature's status, the reason for it, and the next command."""
    where = f" in {row.record.work.phase}" if row.record.started_at and row.standing.cause != "undone" else ""
    parts = [f"  {one_line(row.id)}  {row.status_word}{where}"]
    if row.standing.reason:
        parts.append(f"    {one_line(row.standing.reason, 1000)}")
    parts += [f"    Your note, for its next call: {one_line(note, 200)}" for note in row.record.notes]
    if row.next_command:
        parts.append(f"    Next: {one_line(row.next_command)}")
    return "\n".join(parts)
