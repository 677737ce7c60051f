"""What follows the gates: held-back files, the audit, the proof and the review, and the questions that they raise.

The builder has each question first, then the reviewer rules on its answer, and a person has what is left.
"""

from feature_loop.checks import questions
from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.auditing import ALWAYS_FOR_A_PERSON, audit_change, find_all, write_report
from feature_loop.checks.passes import code_key
from feature_loop.checks.proof import prove
from feature_loop.engine.call import Attempt
from feature_loop.feature import gating, kept_tests, request, reviewing
from feature_loop.feature.calls import ask_to_allow, needs_person
from feature_loop.feature.job import Job
from feature_loop.project.change import change_key
from feature_loop.store.proof import Proof, ProofFinding, Reply
from feature_loop.store.record import Question
from feature_loop.text import count, one_line

MOST_ROUNDS = 2  # calls in a row that put questions; what the last one's mending raises goes to a person


def objection(job: Job) -> str | None:
    """Return what the builder must mend or answer, or None if the work has passed. Halt if a person must decide."""
    if altered := _held_back_objection(job):
        return altered
    record = job.work.proof
    record.asking = []
    if job.config.verify:
        _gather(job)
    else:
        record.result = record.change = None
        record.questions = [question for question in record.questions if question.kind in ("review", "dispute")]
        if weakened := _audit_objection(job):
            return weakened
    if asked := _ask_builder(job):
        return asked
    if reviewing.is_due(job):
        to_mend = reviewing.review(job)
        if any(question.kind == "audit" for question in record.questions):
            _gather(job)  # for the audit's report to show the rulings
        if owed := "\n\n".join(filter(None, [to_mend, _ask_builder(job)])):
            return owed
    _settle(job)
    return None


def take_answers(job: Job, attempt: Attempt) -> None:
    """Record what a builder's call says to its questions. One that was cut short has not had its turn."""
    kept_tests.note_disputes(job, attempt)
    record = job.work.proof
    if record.asking and not attempt.outcome.error:
        questions.note_answers(record, job.workspace.kept.redact(attempt.outcome.final_message))
    record.asking = []


def _held_back_objection(job: Job) -> str | None:
    """Return what the agent must mend because a secret was taken out of it. If it insists, a person is asked."""
    if insisted := job.workspace.kept.insisted():
        raise ask_to_allow(job, insisted)
    return job.workspace.kept.objection()


def _audit_objection(job: Job) -> str | None:
    """Audit the branch, and return what the agent must undo. If it has had its chance, a person is asked."""
    old, new = gating.versions(job)
    objection = audit_change(job.repo, job.config, old, new, job.work.audit)
    if objection is None:
        return None
    if objection.is_final:
        raise needs_person(job, Question("audit", objection.listed, objection.keys))
    job.emit("failure", objection.announcement)
    return objection.for_the_author(f"`git diff {old.tree[:12]} -- FILE` shows it", "spec")


def _gather(job: Job) -> None:
    """Audit and prove the change, and list all the questions on it."""
    record, accepted = job.work.proof, job.work.audit.accepted
    audit = find_all(job.repo, job.config, *gating.versions(job))
    clearable = [found for found in audit.findings if found.rule not in ALWAYS_FOR_A_PERSON]
    proof = _proof(job, clearable)
    cleared = {found.key for found in clearable} & set(proof.cleared)
    record.questions = [
        *proof.findings,
        *(_as_question(found) for found in audit.findings if found.key not in cleared),
        *(question for question in record.questions if question.kind == "review"),
        *kept_tests.disputes(job),
    ]
    for question in record.questions:
        if question.key in accepted:
            record.replies.setdefault(question.key, Reply()).accepted_by = "person"

    excuses = dict.fromkeys(cleared, "Shown to weaken nothing")
    for found in audit.findings:
        reply = record.replies.get(found.key)
        if reply and found.rule in ALWAYS_FOR_A_PERSON:
            reply.for_person = True
        elif reply and reply.accepted_by == "reviewer":
            excuses[found.key] = "Accepted by the reviewer"
    write_report(job.work.audit, audit, excuses)


def _proof(job: Job, audit_findings: list[Finding]) -> Proof:
    """Prove the change, unless the last proof was of the same one. A clean merge of the base leaves it so."""
    record, tip, needs_test = job.work.proof, job.branch.tip(), request.needs_test(job)
    change, terms = change_key(job.project, job.id, tip), f"{job.config.verify} {needs_test}"
    if record.result and (record.change, record.terms) == (change, terms):
        return record.result
    job.save()
    proof = prove(job.project, job.id, job.cancel, job.branch.fork_point(), tip, audit_findings, needs_test)
    record.result, record.change, record.terms = proof, change, terms
    gaps = "".join(f" Not checked: {one_line(line, 200)}" for line in proof.not_checked)
    job.emit("info", f"The proof has {count(len(proof.findings), 'finding')}, after {proof.seconds:g} s.{gaps}")
    return proof


def _as_question(found: Finding) -> ProofFinding:
    return ProofFinding("audit", found.path or found.rule, found.path, found.message, found.key)


def _ask_builder(job: Job) -> str | None:
    record = job.work.proof
    new = questions.for_the_builder(record)
    if record.rounds >= MOST_ROUNDS:
        questions.leave_to_person(record, new)
        return None
    if not new:
        return None
    record.rounds += 1
    record.asking = [question.key for question in new]
    job.emit("info", f"The agent gets {count(len(new), 'question')} to mend or answer. The first: {new[0].message}")
    return questions.put_to_builder(new)


def _settle(job: Job) -> None:
    """Close the checks, or halt for a person if any question is left."""
    record, review = job.work.proof, job.work.review
    left = questions.unsettled(record)
    record.rounds = review.rounds = 0
    if job.config.review.enabled:
        review.blocking = [question.key for question in left]
        review.passed_code = None if left else code_key(job.project, job.branch.tip())
    if left:
        questions.leave_to_person(record, left)
        question = Question("audit", questions.put_to_person(record, left), [question.key for question in left])
        raise needs_person(job, question, f"The checks leave {count(len(left), 'finding')} for you")
