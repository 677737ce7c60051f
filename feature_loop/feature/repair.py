"""Brings the base into a feature's branch. Conflicts go to the agent, with what the other side was for."""

import re
import shlex
from collections import Counter

from feature_loop.backlog.spec import parse_spec
from feature_loop.engine.shortfall import Shortfall
from feature_loop.errors import UsageError
from feature_loop.feature.calls import ask, judge
from feature_loop.feature.job import Job
from feature_loop.landing.landed import landings_in
from feature_loop.project.branch import Conflict
from feature_loop.store.lifecycle import Halt, pause
from feature_loop.store.record import OpenMerge
from feature_loop.text import clip, one_line

_MARKER = re.compile(r"^(<{7}|={7}|>{7}|\|{7})(?=\s|$)", re.MULTILINE)
_NEIGHBOURS = 6  # described in full


def catch_up(job: Job) -> None:
    """Merge the newest base into the branch, and have the agent resolve any conflict."""
    if job.work.open_merge:
        _resolve(job, job.work.open_merge)
        job.save()  # before the branch can shed the merge
    ours, base = job.branch.tip(), job.branch.upstream_tip()
    fork = job.branch.fork_point()
    rewritten = job.branch.has_dropped_commits(ours)
    if fork == base and not rewritten:
        return
    theirs = base
    try:
        job.branch.catch_up()
        conflicts: tuple[str, ...] = ()
    except Conflict as conflict:
        theirs, conflicts = conflict.commit, conflict.paths
    if rewritten and not conflicts:
        outcome = f"the branch is rebuilt on it as one commit. It was at {ours[:12]}."
        job.emit("info", f"{job.project.base} was rewritten, so {outcome}")
    news = _what_landed(job, fork, base, set(conflicts or job.repo.changed(fork, ours)))
    if news or not job.repo.is_ancestor(fork, base):  # it may have brought a new dependency
        job.workspace.checkout.forget_setup()
    job.work.base_news = news or job.work.base_news
    job.work.open_merge = OpenMerge(ours, theirs, list(conflicts)) if conflicts else None
    if conflicts:  # an earlier complaint is of code that is about to change, and all is checked again afterwards
        job.work.needs_fix, job.work.feedback = False, None
    if news or conflicts:
        job.save()
    if job.work.open_merge:
        _resolve(job, job.work.open_merge)
        if job.branch.has_dropped_commits(job.branch.tip()):  # the files are right now; the history is not
            job.save()
            catch_up(job)


def _resolve(job: Job, merge: OpenMerge) -> None:
    while _unresolved(job, merge):
        if not job.repo.is_ancestor(merge.theirs, job.branch.tip()):
            job.workspace.begin_merge(merge.theirs)
        attempt = ask(job, "resolve")
        left = _unresolved(job, merge)
        try:
            judge(job, attempt, Shortfall.of(left) if left else None, progress=False)
        except Halt as halt:
            if halt.status == "paused":
                raise pause(f"{halt.reason} {_by_hand(job, merge)}") from halt
            raise
    job.branch.record_fork_point(merge.theirs)
    job.work.open_merge = None
    job.emit("info", f"Resolved the conflict with {job.project.base} in {', '.join(merge.paths)}")


def _by_hand(job: Job, merge: OpenMerge) -> str:
    command = f"git switch {shlex.quote(job.branch.name)} && git merge {merge.theirs[:12]}"
    return f"To resolve it yourself: `{command}`, mend the files, commit, and switch back."


def _unresolved(job: Job, merge: OpenMerge) -> str | None:
    """Say what is left to do in a merge, if anything."""
    tip = job.branch.tip()
    if not job.repo.is_ancestor(merge.theirs, tip):
        return f"The merge is not finished. Resolve and `git add` (or `git rm`) each of: {', '.join(merge.paths)}."
    merged, ours, theirs = (_markers(job, commit, merge.paths) for commit in (tip, merge.ours, merge.theirs))
    # A line of equals signs may be a heading's, so only those that neither side had count.
    if marked := sorted({path for path, _ in merged - ours - theirs}):
        return f"Conflict markers are left in {', '.join(marked)}."
    return None


def _markers(job: Job, commit: str, paths: list[str]) -> Counter[tuple[str, str]]:
    texts = job.repo.texts(job.repo.files(commit, *paths))
    return Counter((path, marker) for path, text in texts.items() for marker in _MARKER.findall(text))


def _what_landed(job: Job, fork: str, base: str, files: set[str]) -> str:
    """List the base's changes since the fork, with each feature's purpose. Those that touch `files` come first."""
    landings = landings_in(job.project, base, job.project.state.read().merged, unfinished=())
    features = {landing.commit: name for name, landing in landings.items()}
    log = job.repo.git(
        "log", "--first-parent", "--no-show-signature", "-100", "--format=%H %s", f"{fork}..{base}", "--"
    )
    changes = []
    for commit, _, subject in (line.partition(" ") for line in log.split("\n") if line):
        touched = job.repo.code_changes(f"{commit}^", commit, job.config.features_dir)
        if touched:
            changes.append((not files.intersection(touched), commit, subject, touched))
    changes.sort(key=lambda change: change[0])
    lines = []
    for number, (_, commit, subject, touched) in enumerate(changes):
        lines.append(f"- {commit[:12]} {one_line(subject, 120)}")
        if number < _NEIGHBOURS:
            lines.append(f"  Changed: {one_line(', '.join(touched), 300)}")
            if name := features.get(commit):
                lines.append(f"  Its purpose: {_purpose(job, base, name)} (see {job.project.folder(name)}/spec.md)")
    return clip("\n".join(lines), 8000)


def _purpose(job: Job, base: str, feature: str) -> str:
    try:
        return one_line(parse_spec(job.repo.read(base, f"{job.project.folder(feature)}/spec.md") or "").summary, 600)
    except UsageError:  # a fault in another feature's spec is not this one's
        return "not stated"
