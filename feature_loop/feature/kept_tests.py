"""The tests that reviewers have handed over. ralph keeps them on the branch, and runs them until they pass."""

from collections.abc import Mapping, Sequence

from feature_loop.checks.examination import LARGEST_TEST, Shown
from feature_loop.checks.passes import code_key
from feature_loop.checks.proof import TestRun, run_tests
from feature_loop.checks.questions import LONGEST_ANSWER, read_answers
from feature_loop.engine.call import Attempt
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import without_signals
from feature_loop.feature.job import Job
from feature_loop.git.pathnames import is_text
from feature_loop.git.repo import Entry
from feature_loop.store.proof import ProofFinding, Reply
from feature_loop.store.record import KeptTest
from feature_loop.text import clip, one_line, some

_HOW_TO_ANSWER = (
    "Mend the code until each passes. These files stay with the feature, and ralph undoes any edit to them but a "
    "tidying. If one asks for something contrary to the spec, leave the code as it is, and dispute the test in your "
    "final message, for a person to decide:\n\n"
    '<answers>{"disputes": [{"test": "its/path", "reason": "The spec says ..., and the test wants ..."}]}</answers>'
)


def keep(job: Job, shown: Sequence[Shown]) -> str:
    """Take in the tests that were seen to fail on the branch's tip, and return what to tell the builder."""
    review, tip = job.work.review, job.branch.tip()
    review.tests_passed_key = None
    reports = []
    for test in dict.fromkeys(one.test for one in shown):
        alike = [one for one in shown if one.test == test]
        finding = " ".join(one_line(str(one.finding), 1000) for one in alike)
        review.tests.append(KeptTest(test.path, job.workspace.kept.redact(test.content), finding, tip))
        reports.append(_report(review.tests[-1], alike[0].output))
    return "\n\n".join(["A reviewer has added tests to your checkout, which ralph saw fail.", *reports, _HOW_TO_ANSWER])


def put_on_branch(job: Job) -> list[str]:
    """See that the branch has each test as it is kept, and name those that it did not."""
    tests = _in_force(job)
    on_branch = _on_branch(job, tests)
    missing = {test.path: test.content for test in tests if on_branch.get(test.path) != test.content}
    # Another feature has landed a file of that name. It is not ralph's to overwrite, and the audit guards it.
    for path in _at_fork(job, list(missing)):
        del missing[path]
    if missing:
        message = job.branch.message("add the reviewer's tests")
        job.branch.take_in(job.repo.commit_texts(job.branch.tip(), missing, message))
    return list(missing)


def note_disputes(job: Job, attempt: Attempt) -> None:
    """Record what a call says against the tests. One that built nothing, and gave no block, disputes them all."""
    tests = _in_force(job)
    if not tests or attempt.outcome.error:
        return
    message = job.workspace.kept.redact(attempt.outcome.final_message)
    if block := read_answers(message):
        reasons = {dispute.test.removeprefix("./"): dispute.reason for dispute in block.disputes}
    elif job.work.request or job.branch.has_built(attempt.before):
        reasons = {}
    else:
        reasons = {test.path: without_signals(message) for test in tests}
    for test in tests:
        test.dispute = clip(reasons.get(test.path, "").strip(), LONGEST_ANSWER) or None


def failure(job: Job) -> Shortfall | None:
    """Run the tests as they are kept, and report those that fail. One that is disputed is set aside for a person."""
    review, tests = job.work.review, _in_force(job)
    if not tests:
        return None
    failing: dict[str, TestRun] = {}
    if review.tests_passed_key != code_key(job.project, job.branch.tip()):
        job.save()
        failing = _failing(job, tests)
        _accept_tidying(job, [test for test in tests if test.path not in failing])
    for test in tests:
        if test.path not in failing:
            test.dispute = None
    _set_aside(job, [test for test in tests if test.dispute])
    if restored := put_on_branch(job):
        job.emit("warning", f"Put the reviewer's test back as it was handed over: {some(restored)}")

    left = [test for test in _in_force(job) if test.path in failing]
    if not left:
        review.tests_passed_key = code_key(job.project, job.branch.tip())
        return None
    headline = f"The reviewer's test does not pass: {some([test.path for test in left])}."
    reports = [_report(test, failing[test.path].output) for test in left]
    return Shortfall(headline, "\n\n".join([headline, *reports, _HOW_TO_ANSWER]))


def disputes(job: Job) -> list[ProofFinding]:
    """Word each test that was set aside as a question for a person."""
    questions = []
    for test in job.work.review.tests:
        if test.set_aside:
            quoted = "".join(f"\n    {line}" for line in clip(test.content, 3000).splitlines())
            message = f"The builder disputes the reviewer's test {test.path}, which fails. To approve is to drop it."
            questions.append(
                ProofFinding("dispute", test.path, test.path, f"{message} It is for: {test.finding}{quoted}", test.key)
            )
    return questions


def _in_force(job: Job) -> list[KeptTest]:
    return [test for test in job.work.review.tests if not test.set_aside] if job.config.verify else []


def _on_branch(job: Job, tests: Sequence[KeptTest]) -> dict[str, str]:
    return job.repo.texts(job.repo.entries(job.branch.tip(), [test.path for test in tests])) if tests else {}


def _at_fork(job: Job, paths: list[str]) -> dict[str, Entry]:
    return job.repo.entries(job.branch.fork_point(), paths) if paths else {}


def _run(job: Job, commit: str, texts: Mapping[str, str]) -> TestRun:
    with_tests = job.repo.commit_texts(commit, texts, "With a reviewer's tests")
    return run_tests(job.project, job.id, job.cancel, with_tests, list(texts))


def _failing(job: Job, tests: Sequence[KeptTest]) -> dict[str, TestRun]:
    """Run each alone, since among others one that is skipped would seem to pass."""
    runs = {test.path: _run(job, job.branch.tip(), {test.path: test.content}) for test in tests}
    return {path: run for path, run in runs.items() if not run.passed}


def _accept_tidying(job: Job, passing: Sequence[KeptTest]) -> None:
    """Keep an edit, such as a linter may demand, if the test passes with it and still fails on the faulty code."""
    on_branch = _on_branch(job, passing)
    for test in passing:
        edited = on_branch.get(test.path, test.content)
        can_be_kept = is_text(edited) and len(edited) <= LARGEST_TEST
        if edited == test.content or not (can_be_kept and job.repo.resolve(test.failed_on)):
            continue
        texts = {test.path: edited}
        if _run(job, test.failed_on, texts).outcome == "failed" and _run(job, job.branch.tip(), texts).passed:
            test.content = edited
            job.emit("info", f"The reviewer's test {test.path} was edited, and still fails on the code that it caught")


def _set_aside(job: Job, disputed: Sequence[KeptTest]) -> None:
    """Take disputed tests off the branch, so that the other checks can go on and a person is asked only once."""
    if not disputed:
        return
    paths = [test.path for test in disputed]
    job.branch.edit(dict.fromkeys(paths) | _at_fork(job, paths), "set aside the disputed tests")
    for test in disputed:
        test.set_aside = True
        job.work.proof.replies[test.key] = Reply(test.dispute, for_person=True)
        job.emit("info", f"The agent disputes the reviewer's test {test.path}, so a person will decide")
    job.save()


def _report(test: KeptTest, output: str) -> str:
    return f"{test.path} is for this finding: {test.finding}\n\n{clip(output, 4000)}".strip()
