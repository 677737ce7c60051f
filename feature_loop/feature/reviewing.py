"""A feature's review: when one is due, and what the feature does about its result."""

import hashlib

from feature_loop.backlog.spec import wording
from feature_loop.checks import questions
from feature_loop.checks.examination import Examination, Examiner
from feature_loop.checks.passes import code_key
from feature_loop.checks.review import Detail, Round, count_round, for_the_author, identity, write_result
from feature_loop.engine.call import Attempt
from feature_loop.engine.shortfall import Shortfall
from feature_loop.feature import kept_tests, repair, request
from feature_loop.feature.calls import ask, fail
from feature_loop.feature.gating import set_up
from feature_loop.feature.job import Job
from feature_loop.project import merging
from feature_loop.project.change import change_key
from feature_loop.store.lifecycle import Halt, pause
from feature_loop.store.proof import ProofFinding
from feature_loop.store.record import CriterionVerdict
from feature_loop.text import count, one_line

_KEPT_FINDINGS = 50
_PASSED_OVER = "passed-over:"  # opens such a question's key
_STATES = {"met": "Met", "unmet": "NOT MET", "unchecked": "Not checked"}


def is_due(job: Job) -> bool:
    """Whether the review is on, and either has not seen this change or has an answer to rule on."""
    if not job.config.review.enabled:
        return False
    return bool(questions.for_the_reviewer(job.work.proof)) or not _stands(job)


def merge_base_first(job: Job) -> None:
    """Merge newer code from the base if a review is due. A conflict waits for the feature's turn in the queue."""
    if not job.config.review.enabled:
        return
    fork, base = job.branch.fork_point(), job.branch.upstream_tip()
    if not (job.repo.code_changes(fork, base, job.config.features_dir) and is_due(job)):
        return
    conflicts = merging.merge(job.project, job.branch.tip(), base, since=fork).conflicts
    if all(path.startswith(f"{job.folder}/") for path in conflicts):  # there, the user's version wins
        repair.catch_up(job)


def review(job: Job) -> str | None:
    """Get a review, and return what the agent must mend. What it may answer is left among the questions."""
    record, settings, tip = job.work.review, job.config.review, job.branch.tip()
    criteria, spec = request.criteria(job), wording(request.users_spec(job))
    result = _examine(job, criteria)
    change = change_key(job.project, job.id, tip)
    _note_questions(job, result, same_change=change == record.passed_change)
    counted = _note_findings(job, result)

    if result.serious and not job.config.verify:
        record.passed_commit = record.passed_change = record.passed_criteria = None
        if counted.repeated or record.rounds >= settings.max_iterations:
            raise _getting_nowhere(job, counted, counted.repeated)
        return for_the_author(result.serious)

    # What it has found is in the tests and the questions from here on, so the same change needs no other review.
    record.passed_commit, record.passed_change = tip, change
    record.passed_criteria, record.passed_spec = criteria, spec
    told = kept_tests.keep(job, result.shown) if result.shown else None
    if record.rounds >= settings.max_iterations:
        questions.leave_to_person(job.work.proof, questions.for_the_builder(job.work.proof))
    job.save()
    kept_tests.put_on_branch(job)
    if told and record.rounds >= settings.max_iterations:
        raise _getting_nowhere(job, counted, repeated=False)
    return told


def _stands(job: Job) -> bool:
    """Whether the last review was of this change and this spec. Other settings do not void it."""
    last = job.work.review
    if last.passed_criteria != request.criteria(job):
        return False
    if job.config.verify and last.passed_spec not in (None, wording(request.users_spec(job))):
        return False
    if last.passed_change:
        return last.passed_change == change_key(job.project, job.id, job.branch.tip())
    if last.passed_commit and job.repo.resolve(last.passed_commit):
        return not job.branch.code_changes(last.passed_commit)
    return last.passed_code == code_key(job.project, job.branch.tip())


def _examine(job: Job, criteria: list[str]) -> Examination:
    def call(feedback: str | None) -> Attempt:
        job.work.feedback = feedback
        return ask(job, "review")

    set_up(job)
    dropped = [test.path for test in job.work.review.tests if test.set_aside]
    examiner = Examiner(job.project, job.id, job.cancel, job.branch.fork_point(), job.branch.tip(), criteria, dropped)
    result = examiner.examine(call, lambda problem: fail(job, Shortfall.of(problem)))
    job.work.failures = 0
    job.work.feedback = None
    return result


def _note_findings(job: Job, result: Examination) -> Round:
    """Count the round, and record and announce what it found."""
    record, threshold = job.work.review, job.config.review.threshold
    folder, name = job.project.logs(job.id).folder, f"{job.id}-{job.record.calls}"
    write_result(folder, name, result.findings, threshold, passed=not (result.serious or result.passed_over))
    counted = count_round(record, result.serious, threshold, code_key(job.project, job.branch.tip()))
    record.findings = [one_line(str(detail), 600) for detail in result.findings[:_KEPT_FINDINGS]]
    record.lesser = record.findings[len(result.serious) :]
    record.verdicts = result.verdicts
    record.criteria = [_line(verdict) for verdict in result.verdicts]
    if result.serious:
        job.work.proof.rounds = 0  # the reviews' own limit bounds what follows
        job.emit("failure", counted.summary)
    elif result.passed_over:
        job.emit("failure", f"The reviewer twice gave no verdict on: {'; '.join(result.passed_over)}")
    else:
        record.rounds = 0
        job.emit("info", f"The review is clean at `{threshold}`, with {count(len(result.lesser), 'lesser finding')}")
    return counted


def _note_questions(job: Job, result: Examination, same_change: bool) -> None:
    """Record the rulings, and put this review's questions in the place of the last one's.

    One of those stays if it was ruled against, or if the change is the same and so cannot have mended it.
    """
    proof = job.work.proof
    refused = questions.note_rulings(proof, result.rulings)
    missed = [_about_criterion(text) for text in result.passed_over]
    raised = [_about_finding(finding) for finding in result.asserted] if job.config.verify else []
    for question in raised:
        reply = proof.replies.get(question.key)
        if reply and reply.accepted_by == "reviewer":  # a reviewer who finds it again has not accepted it
            reply.accepted_by, reply.ruling, reply.for_person = None, None, True
    questions.leave_to_person(proof, missed)

    def stays(question: ProofFinding) -> bool:
        unmended = same_change and not question.key.startswith(_PASSED_OVER)
        return question.kind != "review" or question.key in refused or unmended

    standing = [*filter(stays, proof.questions), *raised, *missed]
    proof.questions = list({question.key: question for question in standing}.values())


def _about_finding(finding: Detail) -> ProofFinding:
    message = f"The reviewer finds, with no failing test to show it: {one_line(str(finding), 1500)}"
    path = one_line(finding.file or "")
    return ProofFinding("review", path or one_line(finding.message, 80), path, message, _digest(identity(finding)))


def _about_criterion(text: str) -> ProofFinding:
    message = f"The reviewer was asked twice, and gave no verdict on this criterion: {one_line(text)}"
    return ProofFinding("review", one_line(text, 80), "", message, _PASSED_OVER + _digest(text))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _line(verdict: CriterionVerdict) -> str:
    evidence = f" ({verdict.evidence})" if verdict.evidence else ""
    return one_line(f"{_STATES[verdict.state]}: {verdict.text}{evidence}")


def _getting_nowhere(job: Job, counted: Round, repeated: bool) -> Halt:
    if repeated:
        why = "The review's findings came twice running, so they look unfixable"
    else:
        why = f"The review is not clean after {count(job.work.review.rounds, 'round')}"
    listed = one_line("\n".join(f"- {detail}" for detail in counted.serious), 600)
    if job.config.verify:
        return pause(f"{why}: {listed} Its tests are on the branch. Resume, for the agent to mend or dispute them.")
    return pause(f"{why}: {listed} To go on without it, resume and pass --no-review-loop.")
