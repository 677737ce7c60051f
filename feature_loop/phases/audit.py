"""Acts on the test audit: the agent gets one chance to undo a finding, and then it takes a person."""

from feature_loop.job import Job
from feature_loop.landing.audit.counting import fewer_tests
from feature_loop.landing.audit.findings import Finding
from feature_loop.landing.audit.reading import audit
from feature_loop.phases.asking import needs_person
from feature_loop.phases.gates import tests_at_fork
from feature_loop.store.record import Question


def objection(job: Job) -> str | None:
    findings = _unaccepted_findings(job)
    if not findings:
        return None
    listed, keys = "\n".join(finding.message for finding in findings), [finding.key for finding in findings]
    if job.record.audit.warned:
        raise needs_person(job, Question("audit", listed, keys))
    with job.edit() as record:
        record.audit.warned = True
    job.emit("failure", f"The test audit objects, and the agent gets one chance to undo it. {listed}")
    return (
        "The gates pass, but this change weakens them or touches what they rest on:\n\n"
        f"{listed}\n\n"
        f"Undo each (`git diff {job.branch.fork_point()[:12]} -- FILE` shows it), and make the code pass the tests as "
        "they were. If the spec really calls for one, leave it, and say why in your final message: a person will then "
        "decide."
    )


def _unaccepted_findings(job: Job) -> list[Finding]:
    config = job.config
    result = audit(
        job.repo,
        job.branch.fork_point(),
        job.branch.tip(),
        gates=config.gates,
        setup=config.setup,
        protected=config.protected,
        features_dir=config.features_dir,
    )
    findings = [*result.findings, *fewer_tests(tests_at_fork(job), job.record.tests_run)]
    with job.edit() as record:
        kept = record.audit
        unaccepted = [finding for finding in findings if finding.key not in kept.accepted]
        kept.report = [
            *(f"{'Finding' if f in unaccepted else 'Accepted by a person'}: {f.message}" for f in findings),
            *(f"Note: {note}" for note in result.notes),
        ][:100] or ["No findings."]
        kept.warned = kept.warned and bool(unaccepted)
    return unaccepted
