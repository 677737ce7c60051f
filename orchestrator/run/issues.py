"""Keeps the backlog in step with the labelled issues: takes them in, asks and answers there, and says how each is."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from feature_loop.backlog.features import branch_name
from feature_loop.backlog.ids import issue_id, issue_number
from feature_loop.backlog.issue_text import blockers_in, issue_spec, own_words, visible, visible_title
from feature_loop.backlog.spec import closed_issue
from feature_loop.errors import UsageError
from feature_loop.forges import FORGES
from feature_loop.forges.github.body import inert, marker
from feature_loop.forges.github.client import Client, Refused, find_address
from feature_loop.forges.github.issues import AskLater, Comment, Issue, IssueReader, Listed, Writers, check_label
from feature_loop.git.worktrees import CheckoutInTheWay
from feature_loop.landing.forge_worker import ForgeWorker
from feature_loop.phases.wrapup import FIGURES
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.project.specs import WRAP_UP
from feature_loop.project.taken_issues import TakenIssue, keep_issues, taken_issues
from feature_loop.sandboxes.base import Cancellation
from feature_loop.status import Cause
from feature_loop.store import lifecycle
from feature_loop.text import clip, command, printable, some
from orchestrator import decisions
from orchestrator.board.rows import Row, rows_for
from orchestrator.board.scheduler import Policy, plan
from orchestrator.board.snapshot import Snapshot, take_snapshot, with_team

_WRITES_A_POLL = 6  # GitHub allows an account 500 an hour, its PRs and its owner's clicks included
_LAST_WRITES = 30  # as a run ends; it allows 80 a minute
_LAST_WORD_SECONDS = 60
_HURRIED_SECONDS = 2
_STATUS = marker("status")
_OURS = "<!-- ralph: "
_QUESTION = f"{_OURS}question "
_LONGEST_QUESTION = 10_000


@dataclass(frozen=True)
class _Draft:
    """A comment that is to be written."""

    issue: int
    body: str
    replacing: Comment | None = None


class IssueDesk:
    """Does one round at a time of all that concerns the issues. It may be cut short anywhere."""

    def __init__(self, project: Project) -> None:
        assert project.config.issues
        client = Client(find_address(project.repo))
        self._project = project
        self._label = project.config.issues.label
        self._reader = IssueReader(client, self._label)
        self._writers = Writers(client)
        self._snapshot: Snapshot | None = None
        self._judged: dict[int, Issue] = {}  # each issue, as it was when its labelling was last judged
        self._strangers: set[int] = set()  # the comments that are known to be no writer's
        self._written: dict[tuple[int, str], str] = {}  # the last comment, by issue and marker
        self._refusals = Counter[int]()  # in a row, by issue: its comments are tried again after the others'
        self._built_elsewhere: set[str] = set()
        self._warned: set[str] = set()

    def poll(self, last: bool = False) -> None:
        """Take in the issues and the answers, and bring the comments up to date. The `last` round only comments."""
        with self._project.lock("issues"):  # a `ralph feature` may run beside the orchestrator
            taken = taken_issues(self._project)
            snapshot = self._look()
            self._reader.refresh({*taken, *self._merged_elsewhere(snapshot)})
            self._writers.begin_poll()
            if not last:
                for issue, row in self._rows(taken):
                    # It may just have moved on, or its branch may be checked out.
                    with suppress(AskLater, UsageError, CheckoutInTheWay):
                        self._take_answer(issue, row)
                taken = self._take_in(taken, snapshot)
                for issue, row in self._rows(taken):
                    with suppress(AskLater, UsageError):
                        self._recall_answers(issue, row)
            self._comment(taken, _LAST_WRITES if last else _WRITES_A_POLL)

    def _merged_elsewhere(self, snapshot: Snapshot) -> Iterator[int]:
        """Find the issues whose folders have reached the base, and that no run has wrapped up and given a row."""
        project = self._project
        for name in snapshot.specs.keys() - snapshot.features.keys():
            number = issue_number(name)
            if number and FIGURES not in (project.repo.read(snapshot.base, f"{project.folder(name)}/{WRAP_UP}") or ""):
                yield number

    def _look(self) -> Snapshot:
        try:
            self._snapshot = take_snapshot(self._project, self._project.state.read(), self._snapshot)
        except UsageError:  # the run says that the index is broken, and goes on with the last good one too
            if not self._snapshot:
                raise
        return self._snapshot

    def _rows(self, taken: dict[int, TakenIssue]) -> list[tuple[Issue, Row]]:
        state = self._project.state.read()
        snapshot = with_team(self._project, self._look())
        lifecycle.forget_the_dead(state)
        current = plan(snapshot, state.features, Policy(slots=0), time.time(), hold=state.ledger.hold)
        numbers = {entry.feature: number for number, entry in taken.items() if number in self._reader.issues}
        rows = rows_for(list(numbers), snapshot, state, current)
        return [(self._reader.issues[numbers[row.id]], row) for row in rows]

    # From the issues to the backlog.

    def _take_in(self, earlier: dict[int, TakenIssue], snapshot: Snapshot) -> dict[int, TakenIssue]:
        features = _features_by_issue(snapshot)
        taken, specs, judged = dict(earlier), {}, {}
        # Strangers label their own issues, through templates. They must not use up the poll's questions about access.
        for issue in sorted(self._reader.issues.values(), key=lambda issue: issue.labelled_by_author):
            number = issue.number
            feature = features.get(number, issue_id(number))
            is_moved = number in taken and taken[number].feature != feature
            if self._judged.get(number) == issue and not is_moved:
                continue
            with suppress(AskLater):
                if issue.body is not None and issue.labeller in self._writers:
                    blockers = blockers_in(visible(issue.body), issue.url.rpartition("/")[0])
                    taken[number] = TakenIssue(feature, visible_title(issue.title), issue.labelled_at, blockers)
                    if feature == issue_id(number):
                        specs[feature] = issue_spec(number, issue.title, issue.body, issue.url)
                elif number not in taken and number in self._reader.listed:
                    self._warn(f"Issue #{number} is not taken. {self._objection(issue)}")
                judged[number] = issue
        taken = self._with_holds(taken, features)
        keep_issues(self._project, taken, specs)
        self._judged = {
            number: issue for number, issue in (self._judged | judged).items() if number in self._reader.issues
        }
        if new := [entry.feature for number, entry in sorted(taken.items()) if number not in earlier]:
            self._project.journal.emit("info", None, f"Taken from the issues labelled `{self._label}`: {some(new, 8)}")
        return taken

    def _with_holds(self, taken: dict[int, TakenIssue], features: dict[int, str]) -> dict[int, TakenIssue]:
        """Work out which issues are withdrawn, and what the others wait for."""
        withdrawn = {number: why for number, entry in taken.items() if (why := self._withdrawal(number, entry))}
        features = features | {number: entry.feature for number, entry in taken.items()}
        features = {number: feature for number, feature in features.items() if number not in withdrawn}
        listed = {number: self._reader.listed.get(number, Listed("", (), 0)) for number in taken.keys() - withdrawn}
        blockers = {number: sorted({*taken[number].blockers, *listed[number].blockers} - {number}) for number in listed}
        outside = self._reader.open_among({other for each in blockers.values() for other in each} - features.keys())
        result = {}
        for number, entry in taken.items():
            hold: tuple[Cause, str] | None = None
            in_the_way = [f"#{other}" for other in blockers.get(number, ()) if other in outside]
            if number in withdrawn:
                hold = "withdrawn", withdrawn[number]
            elif in_the_way:
                hold = "dependency", f"It is blocked by {some(in_the_way)}. Close that, or label it `{self._label}`."
            elif listed[number].foreign_blockers:
                hold = "dependency", "It is blocked by an open issue of another repository."
            needs = tuple(features[other] for other in blockers.get(number, ()) if other in features)
            result[number] = replace(entry, needs=needs, hold=hold)
        return result

    def _withdrawal(self, number: int, entry: TakenIssue) -> str | None:
        """Say why a taken issue is not to be worked on, if it is not."""
        issue = self._reader.issues.get(number)
        if issue is None:
            return f"Issue #{number} has been deleted or transferred."
        if issue.closed_from == branch_name(entry.feature):  # it has landed, though ralph may not have seen that yet
            return None
        if not issue.is_open:
            return f"Issue #{number} is closed. To carry on, reopen it."
        if number not in self._reader.listed:
            return f"Issue #{number} has lost the label `{self._label}`. To carry on, label it again."
        if issue.labelled_at > entry.labelled_at:
            return f"Issue #{number} was labelled again. {self._objection(issue)}"
        return None

    def _objection(self, issue: Issue) -> str:
        cure = f"To accept its present text, someone with write access takes off `{self._label}` and puts it on again."
        if issue.body is None:
            return f"Its history no longer shows the text that was labelled. {cure}"
        return f"Whoever labelled it is not known to have write access. {cure}"

    # Questions and answers.

    def _question_marker(self, row: Row) -> str | None:
        """Return what marks the comment with a feature's open question, if it has one that words can answer."""
        question = row.record.work.question
        if not question or row.standing.cause not in ("answer", "analysis"):
            return None
        branch = Branch(self._project, row.id)
        spec = branch.blob("spec.md") if branch.exists() else None  # answers go there: asked again, it is a new one
        key = hashlib.sha256(f"{spec} {question.text}".encode(errors="replace")).hexdigest()
        return marker(f"question {key[:16]}")

    def _take_answer(self, issue: Issue, row: Row) -> None:
        mark = self._question_marker(row)
        asked = _own_comment(issue, mark) if mark else None
        if not asked or issue.number not in self._reader.listed:
            return
        if answer := self._replies_to(issue, asked):
            decisions.answer(self._project, row, answer)

    def _recall_answers(self, issue: Issue, row: Row) -> None:
        """Give a feature that starts afresh, as in a CI job's new clone, the answers to an earlier run's questions."""
        is_fresh = row.standing.status in ("pending", "waiting") and not (row.record.started_at or row.landed)
        if not is_fresh or row.standing.elsewhere or row.record.notes or row.id in self._built_elsewhere:
            return
        exchanges = []
        for asked in issue.comments:
            is_question = asked.by_us and asked.stands and asked.body.startswith(_QUESTION)
            if is_question and (answer := self._replies_to(issue, asked)):
                question = "\n".join(line for line in asked.body.splitlines() if line.startswith(">"))
                exchanges.append(f"An earlier call asked:\n\n{question}\n\nThe answer:\n\n{answer}")
        if not exchanges:
            return
        project = self._project
        if Branch(project, row.id).exists() or FORGES[project.config.forge](project).pushed_work(row.id):
            self._built_elsewhere.add(row.id)  # that work has had them
        else:
            decisions.tell(project, row, "\n\n".join(exchanges))

    def _replies_to(self, issue: Issue, asked: Comment) -> str:
        """Join what people with write access have written after a question, and before the next."""
        replies: list[str] = []
        for comment in issue.comments[issue.comments.index(asked) + 1 :]:
            if comment.by_us and comment.body.startswith(_QUESTION) and any(replies):
                break
            if comment.stands and not comment.body.startswith(_OURS) and self._is_a_writers(comment):
                replies.append(own_words(comment.body, comment.by_mail))
        return "\n\n".join(filter(None, replies))

    def _is_a_writers(self, comment: Comment) -> bool:
        if comment.id not in self._strangers and comment.person not in self._writers:
            self._strangers.add(comment.id)
        return comment.id not in self._strangers

    # From the backlog to the issues.

    def _comment(self, taken: dict[int, TakenIssue], most: int) -> None:
        """Write the comments that are due, the most pressing first, and forget the issues that are done with."""
        rows = sorted(self._rows(taken), key=lambda pair: not pair[1].record.started_at)
        drafts = [draft for issue, row in rows if (draft := self._question(issue, row))]
        done = set()
        for issue, row in rows:
            with suppress(AskLater):
                if draft := self._status(issue, row, taken[issue.number]):
                    drafts.append(draft)
                elif issue.number not in self._reader.listed and self._is_done_with(issue, row):
                    done.add(issue.number)
        for draft in sorted(drafts, key=lambda draft: self._refusals[draft.issue])[:most]:
            if self._attempt(draft.issue, partial(self._reader.write, draft.issue, draft.body, draft.replacing)):
                self._written[_slot(draft)] = draft.body
        if self._project.base != self._reader.default_branch:  # only there does GitHub follow "Closes"
            for number in [issue.number for issue, row in rows if row.landed and not issue.was_ever_closed][:most]:
                self._attempt(number, partial(self._reader.close, number))
        if done:
            keep_issues(self._project, {number: taken[number] for number in taken.keys() - done}, {})

    def _attempt(self, number: int, request: Callable[[], None]) -> bool:
        try:
            request()
        except Refused as refusal:  # one issue's trouble, such as a lock, must not hold up the rest
            self._warn(f"Issue #{number} could not be written to. {refusal}")
            self._refusals[number] += 1
            return False
        del self._refusals[number]
        return True

    def _is_done_with(self, issue: Issue, row: Row) -> bool:
        """Whether the index has the feature as complete, or it was withdrawn with nothing to show for it."""
        snapshot = self._snapshot
        assert snapshot
        unbegun = row.id == issue_id(issue.number) and not (row.record.started_at or row.id in snapshot.branched)
        return snapshot.features[row.id].row.status == "complete" or (unbegun and row.standing.cause == "withdrawn")

    def _question(self, issue: Issue, row: Row) -> _Draft | None:
        mark = self._question_marker(row)
        if not mark or _own_comment(issue, mark) or (issue.number, mark) in self._written:
            return None
        text = clip(self._project.logs("").mask(printable(decisions.open_question(row))), _LONGEST_QUESTION)
        quotation = "\n".join(f"> {line}" for line in inert(text).splitlines())
        closing = "The next reply here from someone with write access goes to the agent."
        return _Draft(issue.number, f"{mark}\n**ralph:** {row.headline}.\n\n{quotation}\n\n{closing}")

    def _status(self, issue: Issue, row: Row, entry: TakenIssue) -> _Draft | None:
        """Draft the status comment, if it should say something else than it does."""
        if row.standing.elsewhere:  # the teammate's run writes it
            return None
        marked = (comment for comment in issue.comments if comment.body.startswith(_STATUS))
        present = next((c for c in marked if c.by_us or c.by_bot or self._is_a_writers(c)), None)
        draft = _Draft(issue.number, f"{_STATUS}\n{_describe(row, entry)}", present)
        # Two runs see a feature differently. Each writes only its own news, and leaves what it has not begun.
        if self._written.get(_slot(draft)) == draft.body or (present and present.body.strip() == draft.body):
            return None
        is_anothers = present and not (present.by_us or row.record.started_at or row.standing.cause == "withdrawn")
        return None if is_anothers else draft

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._project.journal.emit("warning", None, message)


class IssueWorker(ForgeWorker):
    """Has the desk do its rounds on a thread of their own, so that neither the run nor a merge waits for them."""

    def __init__(self, project: Project, desk: IssueDesk, wake: Callable[[], None]) -> None:
        super().__init__(project, FORGES[project.config.forge](project), wake)
        self._desk = desk
        self._next_poll = time.time() + project.config.merge.poll_seconds  # the first round came before the run

    def tend(self) -> None:
        """Start a round, if it is time."""
        self.collect()
        if self.due:
            self._next_poll = time.time() + self._project.config.merge.poll_seconds
            self.send(self._desk.poll)

    def finish(self, cancel: Cancellation) -> None:
        """Post the last questions and statuses, unless GitHub has asked for patience."""
        began = time.monotonic()
        self._wait(began, cancel)
        self.collect()
        if not (self.busy or self.resting):
            self.send(partial(self._desk.poll, last=True))
            self._wait(began, cancel)

    def _wait(self, began: float, cancel: Cancellation) -> None:
        while self._thread and self._thread.is_alive():
            if time.monotonic() - began > (_HURRIED_SECONDS if cancel.requested else _LAST_WORD_SECONDS):
                return
            self._thread.join(0.1)


def check_issues(project: Project) -> None:
    """Refuse a label that the repository lacks, and an account that may not follow its issues."""
    if project.config.issues:
        check_label(Client(find_address(project.repo)), project.config.issues.label)


def _features_by_issue(snapshot: Snapshot) -> dict[int, str]:
    """Map each issue to the feature whose spec names it. One that the user has made comes before ralph's own."""
    names = sorted(snapshot.features, key=lambda name: issue_number(name) is None)
    return {number: name for name in names if (number := closed_issue(snapshot.specs.get(name, "")))}


def _describe(row: Row, entry: TakenIssue) -> str:
    """Say where a feature stands. A record's reason is left out: it may quote this machine's paths and output."""
    if row.landed or row.standing.status == "complete":
        lines = [f"**ralph:** {row.id} {'has landed' if row.landed else 'is complete'}."]
    else:
        lines = [f"**ralph:** {row.headline}{f', in the {row.phase} phase' if row.phase else ''}."]
        if entry.hold:
            lines.append(entry.hold[1])
        elif row.standing.cause == "dependency" and row.unlanded_parents:
            lines.append(f"It needs {some(row.unlanded_parents)}.")
        elif row.needs_person and row.standing.cause != "answer":
            lines.append(f"Where ralph runs: `{command('status', row.id)}`")
    if row.record.pr_url:
        lines.append(f"Pull request: {row.record.pr_url}")
    return inert("\n\n".join(lines))


def _own_comment(issue: Issue, mark: str) -> Comment | None:
    return next((comment for comment in issue.comments if comment.by_us and comment.body.startswith(mark)), None)


def _slot(draft: _Draft) -> tuple[int, str]:
    return draft.issue, draft.body.partition("\n")[0]
