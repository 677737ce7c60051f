"""`ralph undo` takes a landed feature off the base, and `ralph redo` has a feature built afresh."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from feature_loop.backlog.features import redo_ref
from feature_loop.checks.gates import GATES_LOG, Failure, Gates, remember_pass
from feature_loop.checks.passes import code_key
from feature_loop.errors import RalphError, Stopped, UsageError
from feature_loop.forges import FORGES
from feature_loop.forges.base import RevertOrder
from feature_loop.git.commits import Commit
from feature_loop.git.signing import check_signer, signed
from feature_loop.git.worktrees import CheckoutInTheWay, feature_lock
from feature_loop.landing.attempts import Attempts
from feature_loop.landing.landed import landing_of
from feature_loop.landing.reversal import Reversal
from feature_loop.landing.reverts import landing_in_wrap_up
from feature_loop.paths import LOGS
from feature_loop.project.branch import Branch
from feature_loop.project.merging import generator_of, generators_of
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import MovedOn
from feature_loop.text import command, printable, some
from orchestrator.board.claims import end_finished_claim
from orchestrator.board.rows import Row
from orchestrator.board.snapshot import Snapshot, take_snapshot
from orchestrator.decisions import require_ours, stop_feature
from orchestrator.run.preflight import prepare_sandbox

Say = Callable[[str], None]

_MOST_TRIES = 5  # at a base that keeps moving
_LOCK_SECONDS = 15  # for a wrap-up to end, or a stopped process to exit


def undo(project: Project, row: Row, why: str | None, cancel: Cancellation, say: Say) -> bool:
    """Revert the feature's landing. False if the revert waits on the forge, for a person to merge it."""
    _reversal(project, row)  # what is refused needs no sandbox and no lock
    check_signer(project.repo)
    project.hide_own_files()
    project = prepare_sandbox(project, say)
    with suppress(RalphError):  # an undo does not wait for origin; `redo` then says how to take the feature
        end_finished_claim(project, row.id)
    forge = FORGES[project.config.forge](project)
    with _locked(project, row.id), _landing_lock(project.lock("landing"), cancel, say):
        for _ in range(_MOST_TRIES):
            base, reversal = project.base_tip(), _reversal(project, row)
            candidate = signed(project.repo, _tested_revert(reversal, base, why, cancel, say), [base])
            try:
                outcome = forge.revert(RevertOrder(row.id, reversal.landing, base, candidate))
            except CheckoutInTheWay as obstacle:
                raise RalphError(f"{row.id} was not undone. {obstacle} Then: {command('undo', row.id)}") from None
            if isinstance(outcome, str):
                project.journal.emit("decision", row.id, f"Undo proposed: {outcome}")
                say(f"The revert of {row.id} passes the gates, and waits in {outcome}")
                say(f"Merge that, and run `git fetch`. It is then held until: {command('redo', row.id)}")
                return False
            if outcome:
                _record_undo(project, row.id, candidate, say)
                return True
            say(f"{project.base} has moved, so the revert is made again.")
    raise RalphError(
        f"{row.id} was not undone: {project.base} moved in each of {_MOST_TRIES} tries. "
        f"When it is quiet: {command('undo', row.id)}"
    )


def _reversal(project: Project, row: Row) -> Reversal:
    """Find the landing to revert, or raise with the reason why the feature cannot be undone."""
    snapshot = take_snapshot(project, project.state.read())
    if snapshot.awaits_redo(row.id):
        revert = snapshot.undone[row.id].revert
        raise UsageError(f"{row.id} is undone already, by {revert[:8]}. To build it again: {command('redo', row.id)}")
    landing = _landing(project, snapshot, row.id)
    if landing is None and row.id in snapshot.merged:
        raise UsageError(
            f"{row.id} is marked complete, but ralph knows no commit that landed it. "
            f"Find it with `git log --first-parent {shlex.quote(project.base)}`, revert it, and mark its row pending."
        )
    if landing is None:
        cure = f"To discard its work and start again: {command('redo', row.id)}"
        if "redo" not in row.actions:
            cure = f"See where it stands: {command('status', row.id)}"
        raise UsageError(f"{row.id} has not landed on {project.base}, so there is nothing to undo. {cure}")
    if row.id not in snapshot.features:
        raise UsageError(f"{row.id} has no row in {project.config.index_path}. Add it again, and commit it.")
    if dependants := _landed_dependants(snapshot, row.id):
        commands = " && ".join(command("undo", name) for name in dependants)
        raise UsageError(
            f"{row.id} was not undone, since landed features depend on it: {', '.join(dependants)}. First: {commands}"
        )
    return Reversal(project, row.id, snapshot.features[row.id].row.id, landing)


def _landing(project: Project, snapshot: Snapshot, feature: str) -> str | None:
    if landing := landing_of(project, feature):
        return landing.commit
    return landing_in_wrap_up(project, feature, snapshot.base) if feature in snapshot.merged else None


def _landed_dependants(snapshot: Snapshot, feature: str) -> list[str]:
    """List the features on the base that need this one, at any remove, in an order in which they can be undone."""
    found: list[str] = []
    seen = {feature}

    def visit(parent: str) -> None:
        for name, other in snapshot.features.items():
            if parent in other.requires and name not in seen:
                seen.add(name)
                visit(name)
                found.append(name)

    visit(feature)
    return [name for name in found if name in snapshot.merged]


def _tested_revert(reversal: Reversal, base: str, why: str | None, cancel: Cancellation, say: Say) -> str:
    """Commit the revert on the base, and raise unless it is clean and passes the gates."""
    project, repo, feature = reversal.project, reversal.project.repo, reversal.feature
    gates = Gates(project, feature, cancel)
    merged = reversal.onto(base)
    if conflicts := [path for path in merged.conflicts if not generator_of(project.config, path)]:
        raise RalphError(
            f"{feature} was not undone: its revert conflicts with later changes to {some(conflicts)}. "
            f"{_by_hand(reversal, 'resolve that')}"
        )
    tree = merged.tree
    if merged.conflicts:
        start = repo.commit(repo.with_files_of(tree, base, merged.conflicts), [base], "Undo")
        made = gates.generate(start, generators_of(project.config, merged.conflicts))
        if isinstance(made, Failure):
            raise _red(reversal, made)
        tree = repo.with_files_of(tree, made, merged.conflicts)
    candidate = repo.commit(tree, [base], reversal.message(why))
    key = code_key(project, candidate)
    if key not in project.state.read().passes:
        say(f"Checking that {project.base} passes without {feature}, in a clean checkout.")
        verdict = gates.with_second_try(lambda: gates.trial(candidate))
        if verdict.failure:
            raise _red(reversal, verdict.failure)
        with project.state.edit() as state:
            remember_pass(state, key, verdict)
    return candidate


def _red(reversal: Reversal, failure: Failure) -> RalphError:
    feature = reversal.feature
    return RalphError(
        f"{feature} was not undone: {reversal.project.base} fails without it. {failure.shortfall.headline} "
        f"The output is in {LOGS}/{feature}/{GATES_LOG}. {_by_hand(reversal, 'mend that')}"
    )


def _by_hand(reversal: Reversal, task: str) -> str:
    is_merge = len(Commit.read(reversal.project.repo, reversal.landing).parents) > 1
    revert = f"git revert --no-commit {'-m 1 ' if is_merge else ''}{reversal.landing[:12]}"
    return f"Nothing was changed. To do it by hand, run `{revert}`, {task} and commit; ralph recognises the revert."


def _record_undo(project: Project, feature: str, revert: str, say: Say) -> None:
    news = f"taken off {project.base} by {revert[:8]}"
    with project.state.edit() as state:
        lifecycle.forget_the_dead(state)
        lifecycle.undo(state, feature, f"It was {news}.")
        project.journal.emit("decision", feature, f"Undone: {news}", commit=revert)
    say(f"{feature} is {news}. It is held, with what depends on it. To build it again: {command('redo', feature)}")


def redo(project: Project, row: Row, text: str | None, say: Say) -> None:
    """Put the feature's work away, and leave it ready to be built from the start."""
    if text is not None and not text.strip():
        raise UsageError("The message is empty, so nothing was done. Give it with -m TEXT, or leave -m out.")
    require_ours(row)  # or it would close the teammate's pull request
    _require_redoable(project, row)
    check_signer(project.repo)
    project.hide_own_files()
    if row.record.work.worktree or project.feature_worktree(row.id).exists():
        project = prepare_sandbox(project, say)
    with project.lock("redo"):  # a run stays while this is held
        _start_over(project, row, text, say)


def _start_over(project: Project, row: Row, text: str | None, say: Say) -> None:
    if row.record.alive:
        say(f"Stopping {row.id} first.")
    stop_feature(project, row.id)
    forge = FORGES[project.config.forge](project)
    with _locked(project, row.id):
        try:
            with project.state.edit() as state:
                lifecycle.forget_the_dead(state)
                lifecycle.set_aside(state, row.id)
        except MovedOn:
            raise UsageError(f"{row.id} is being landed. See if it has: {command('status', row.id)}") from None
        try:
            snapshot = _require_redoable(project, row)
        except UsageError:
            _leave_to_wrap_up(project, row.id)
            raise
        undoing, pushed = snapshot.undone.get(row.id), forge.pushed_work(row.id)
        attempts = Attempts(project, row.id)
        earlier = undoing.landing if undoing and undoing.held else None
        if kept := attempts.keep([commit for commit in (pushed, earlier) if commit]):
            say(f"The old work of {row.id} is kept. To see it: git log --patch {shlex.quote(kept)}")
        for address in forge.withdraw(row.id, pushed):
            say(f"Closed {address}")
        attempts.clear()
        if undoing:
            project.repo.git("update-ref", redo_ref(row.id), undoing.revert)
        words = printable(text).strip() if text else None
        request = (
            f"They discarded an earlier attempt at this feature, and say of the next:\n\n{words}" if words else None
        )
        with project.state.edit() as state:
            lifecycle.redo(state, row.id, request)
            project.journal.emit("decision", row.id, f"To be built afresh: {words}" if words else "To be built afresh")


def _require_redoable(project: Project, row: Row) -> Snapshot:
    snapshot, branch = take_snapshot(project, project.state.read()), Branch(project, row.id)
    if _landing(project, snapshot, row.id):
        raise UsageError(f"{row.id} has landed on {project.base}. Take it off first: {command('undo', row.id)}")
    if row.id in snapshot.merged:
        raise UsageError(f"{row.id} is marked complete in {project.config.index_path}. Mark it pending, and commit.")
    if not (row.record.started_at or row.id in snapshot.undone or branch.exists()):
        raise UsageError(
            f"{row.id} has not begun, so there is nothing to redo. To build it: {command('feature', row.id)}"
        )
    if branch.exists() and not row.record.work.branch and branch.foreign_commits():
        rename = shlex.join(["git", "branch", "-m", branch.name, f"{branch.name}-mine"])
        raise UsageError(f"ralph did not make the branch {branch.name}, and leaves it alone. First run: {rename}")
    try:
        branch.require_free()
    except CheckoutInTheWay as obstacle:
        raise UsageError(f"{obstacle} Then: {command('redo', row.id)}") from None
    return snapshot


def _leave_to_wrap_up(project: Project, feature: str) -> None:
    """Let a feature finish that landed just before it was set aside."""
    if landing_of(project, feature):
        with project.state.edit() as state:
            lifecycle.landed(state, feature)


@contextmanager
def _locked(project: Project, feature: str) -> Iterator[None]:
    try:
        held = feature_lock(project.repo, feature).acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise UsageError(f"{feature} is at work. Wait for it, or stop it first: {command('stop', feature)}") from None
    with held:
        yield


@contextmanager
def _landing_lock(lock: FileLock, cancel: Cancellation, say: Say) -> Iterator[None]:
    """Hold the merge queue still, so that nothing that needs the feature lands while its revert is tested."""
    told = False
    while True:
        try:
            held = lock.acquire(timeout=1)
            break
        except Timeout:
            if cancel.requested:
                raise Stopped from None
            if not told:
                say("Waiting for the merge queue, which is landing other features.")
            told = True
    with held:
        yield
