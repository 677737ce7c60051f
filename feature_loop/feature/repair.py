"""Brings the upstream into a feature's branch. Real conflicts go to the agent, with what the other side was for."""

import re
import shlex
from collections import Counter

from feature_loop.backlog.spec import parse_spec
from feature_loop.checks.gates import Failure
from feature_loop.checks.resolution import Resolution
from feature_loop.engine.shortfall import Shortfall
from feature_loop.errors import UsageError
from feature_loop.feature import stacking
from feature_loop.feature.calls import ask, judge, needs_person
from feature_loop.feature.job import Job
from feature_loop.git.pathnames import is_document
from feature_loop.landing.landed import landings_in
from feature_loop.project import merging
from feature_loop.project.branch import Conflict
from feature_loop.project.change import change_key
from feature_loop.sandboxes.base import Command, capture
from feature_loop.store.lifecycle import Halt, pause
from feature_loop.store.record import Approval, OpenMerge, Question
from feature_loop.text import clip, one_line, some

_MARKER = re.compile(r"^(<{7}|={7}|>{7}|\|{7})(?=\s|$)", re.MULTILINE)
_NEIGHBOURS = 6  # described in full


def catch_up(job: Job) -> None:
    """Merge the newest base, or the parents' work, into the branch, and have the agent resolve any real conflict."""
    if job.work.open_merge:
        _finish(job, job.work.open_merge)
        job.save()  # before the branch can shed the merge
    parents = stacking.set_upstream(job)
    _merge_upstream(job)
    if job.work.built_on != parents:
        job.work.built_on = parents
        job.save()


def _merge_upstream(job: Job) -> None:
    ours, base = job.branch.tip(), job.branch.upstream_tip()
    fork = job.branch.fork_point()
    rewritten = job.branch.has_dropped_commits(ours)
    if fork == base and not rewritten:
        return
    change = change_key(job.project, job.id, ours, fork) if job.work.has_verdicts or _offered(job) else None
    merge: OpenMerge | None = None
    try:
        job.branch.catch_up(keep_history=rewritten and stacking.keeps_history(job))
    except Conflict as conflict:
        merge = _open_merge(job, ours, conflict, change)
        concerned = list(conflict.paths)
    else:
        concerned = job.repo.changed(fork, ours)
        if change:
            _carry_verdicts(job, change, merging.merge(job.project, ours, base, since=fork).tree, job.branch.tip())
        if job.branch.former_upstreams():
            job.emit("info", f"Brought up to date with {stacking.upstream_name(job)}")
        elif rewritten:
            outcome = f"the branch is rebuilt on it as one commit. It was at {ours[:12]}."
            job.emit("info", f"{job.project.base} was rewritten, so {outcome}")
    news = _what_landed(job, fork, base, set(concerned))
    if news or not job.repo.is_ancestor(fork, base):  # it may have brought a new dependency
        job.workspace.checkout.forget_setup()
    job.work.base_news = news or job.work.base_news
    job.work.open_merge = merge
    if merge:  # an earlier complaint is of code that is about to change, and all is checked again afterwards
        job.work.needs_fix, job.work.feedback, job.work.proof.asking = False, None, []
    if news or merge or change:
        job.save()
    if merge:
        _finish(job, merge)
        job.save()
        if job.branch.has_dropped_commits(job.branch.tip()):  # the files are right now; the history is not
            _merge_upstream(job)


def _open_merge(job: Job, ours: str, conflict: Conflict, change: str | None) -> OpenMerge:
    """Share out the conflicts. A generated file that one side has deleted is the agent's too."""
    known = [path for path in conflict.paths if merging.generator_of(job.config, path)]
    on_both_sides = job.repo.entries(ours, known).keys() & job.repo.entries(conflict.commit, known).keys()
    real = [path for path in conflict.paths if path not in on_both_sides]
    return OpenMerge(ours, conflict.commit, real, sorted(on_both_sides), change)


def _finish(job: Job, merge: OpenMerge) -> None:
    """See a merge through, from wherever it had got to. Generated files come last, since the others go into them."""
    by_a_person = merge.left_to_person and not _unresolved(job, merge)
    merge.left_to_person = False
    remade: list[str] | None = [] if by_a_person else None
    while remade is None:
        if merge.paths:
            _resolve(job, merge)
        remade = _regenerate(job, merge)
    job.branch.record_fork_point(merge.theirs)
    job.branch.restore_shared_files()  # to the new fork point's
    job.work.open_merge = None
    if merge.change:
        resolution = _resolution(job, merge)
        settled = remade + [path for path in merge.paths if resolution.only_keeps_both(path)]
        if set(merge.paths) <= set(settled):
            expected = merging.merge(job.project, merge.ours, merge.theirs).tree
            expected = job.repo.with_files_of(expected, resolution.result, settled)
            _carry_verdicts(job, merge.change, expected, resolution.result)
    if merge.paths:
        job.emit("info", f"Resolved the conflict with {stacking.upstream_name(job)} in {', '.join(merge.paths)}")


def _carry_verdicts(job: Job, change: str, expected: str, tip: str) -> None:
    """Keep the approval and the review, if the branch holds the expected merge and nothing more."""
    if job.repo.code_changes(expected, tip, job.folder):
        return
    merged = change_key(job.project, job.id, tip)
    job.work.carry_verdicts(change, merged)
    if _offered(job) == change != merged:
        with job.project.state.edit_feature(job.id) as record:
            assert record.pull and record.pull.offered
            record.pull.offered = Approval(merged, record.pull.offered.spec)


def _offered(job: Job) -> str | None:
    """The key of the change that reviews of a stacked PR are about."""
    pull = job.project.state.read_feature(job.id).pull
    return pull.offered.change if pull and pull.offered else None


def _resolve(job: Job, merge: OpenMerge) -> None:
    while _unresolved(job, merge) or job.work.needs_fix or _must_restore(job, merge):
        _begin(job, merge)
        attempt = ask(job, "resolve")
        left = _unresolved(job, merge)
        try:
            judge(job, attempt, Shortfall.of(left) if left else None, progress=False)
        except Halt as halt:
            if halt.status == "paused":
                merge.left_to_person = bool(left)
                raise pause(f"{halt.reason} {_by_hand(job, merge)}") from halt
            raise


def _begin(job: Job, merge: OpenMerge) -> None:
    """Start the merge in the worktree, unless it is begun or over, with only the real conflicts left in it."""
    job.workspace.load()
    if job.workspace.checkout.merging or job.repo.is_ancestor(merge.theirs, job.branch.tip()):
        return
    job.workspace.checkout.begin_merge(merge.theirs)
    tip = job.branch.tip()
    merged = merging.merge(job.project, tip, merge.theirs)
    united = [path for path in job.repo.merge(tip, merge.theirs).conflicts if path not in merged.conflicts]
    _put(job, job.repo.with_files_of(merged.tree, merge.theirs, merge.generated), united + merge.generated)


def _regenerate(job: Job, merge: OpenMerge) -> list[str] | None:
    """Make the generated files again from the base's, and name all that this settles. None leaves them to the agent."""
    if not merge.generated:
        return []
    repo, config, tip = job.repo, job.config, job.branch.tip()
    commands = merging.generators_of(config, merge.generated)
    tree = merging.merge(job.project, tip, merge.theirs).tree
    start = repo.commit(repo.with_files_of(tree, merge.theirs, merge.generated), [tip], "Before regenerating")
    made = job.gates.generate(start, commands)
    if isinstance(made, Failure):
        _leave_to_agent(job, merge, f"`{made.command}` {made.how}.", made.output)
        return None
    paths = [path for path in repo.changed(start, made) if merging.generator_of(config, path) in commands]
    if not set(merge.generated) <= set(paths):  # the feature's part follows from no other file: an upgrade, say
        _leave_to_agent(job, merge, "nothing of this feature's came back.")
        return None
    _begin(job, merge)
    _put(job, made, paths)
    job.workspace.save(f"make {some(paths)} again, with {job.project.base} merged in")
    if left := _unresolved(job, merge):  # a person has committed meanwhile, say
        _leave_to_agent(job, merge, f"that was not all. {left}")
        return None
    job.emit("info", f"Made {some(paths)} again, for a conflict with {job.project.base}")
    return paths


def _leave_to_agent(job: Job, merge: OpenMerge, why: str, output: str = "") -> None:
    """Turn the conflicts in generated files into real ones."""
    lead = f"ralph tried to make {some(merge.generated)} again, from the version on {job.project.base}, but {why}"
    job.emit("failure", lead)
    job.work.feedback = f"{lead} See that it has both sides' changes.\n\n{output}".strip()
    job.work.needs_fix = True
    merge.paths, merge.generated = merge.paths + merge.generated, []
    job.save()


def _put(job: Job, tree: str, paths: list[str]) -> None:
    """Write and stage these files of a tree in the worktree."""
    if not paths:
        return
    commit = job.repo.commit(f"{tree}^{{tree}}", [job.branch.tip()], "Settled files")
    sandbox = job.workspace.checkout.sandbox
    sandbox.send(commit)
    git = ["git", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]
    checkout = ["checkout", "--no-overlay", commit, "--pathspec-from-file=-", "--pathspec-file-nul"]
    capture(sandbox, Command([*git, *checkout], "\0".join(paths).encode(errors="surrogateescape")))


def _must_restore(job: Job, merge: OpenMerge) -> bool:
    """Whether the resolution has dropped a side's change, which the agent is then told. If it insists, ask a person."""
    resolution = _resolution(job, merge)
    expected = merging.merge(job.project, merge.ours, merge.theirs).tree
    touched = sorted({*merge.paths, *job.repo.changed(expected, resolution.result)} - set(merge.generated))
    ralphs_own = (job.config.index_path, job.config.learnings_path)  # it restores these after each call
    paths = [path for path in touched if not is_document(path, job.folder) and path not in ralphs_own]
    found = resolution.losses(paths, stacking.upstream_name(job))
    losses = [loss for loss in found if loss.key not in job.work.audit.accepted]
    if not losses:
        return False
    listed = clip("\n".join(loss.message for loss in losses), 8000)
    if merge.warned:
        merge.warned = False  # so that a person's answer or rejection reaches the agent
        raise needs_person(job, Question("audit", listed, [loss.key for loss in losses]))
    merge.warned = job.work.needs_fix = True
    job.work.feedback = (
        f"The merge is committed, but it loses work (`+` was added, `-` was removed):\n\n{listed}\n\n"
        "Edit the files so that both sides' changes hold. If one really must go, leave it, and say why in your final "
        "message: a person will then decide."
    )
    job.save()
    job.emit("failure", f"The agent gets one chance to restore this. {one_line(listed, 500)}")
    return True


def _resolution(job: Job, merge: OpenMerge) -> Resolution:
    fork = job.repo.merge_base(merge.ours, merge.theirs)
    return Resolution(job.repo, fork, merge.ours, merge.theirs, job.branch.tip())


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
    texts = job.repo.texts(job.repo.entries(commit, paths))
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
