"""Passes the notes that a person leaves with `ralph tell` to the builder.

They wait beside the work, in the feature's record, since a running feature writes its work whole.
"""

from feature_loop.feature.job import Job
from feature_loop.store.record import NOTE_LEAD, FeatureRecord
from feature_loop.text import count, one_line


def hand_over(job: Job) -> None:
    """Make the waiting notes a request, in one transaction. From then on a call is owed, until one succeeds."""
    if not job.project.state.read_feature(job.id).notes:
        return
    work = job.work
    with job.transaction() as state:
        notes = _take(state.record(job.id))
        for note in notes:
            work.take_note(f"{NOTE_LEAD}{note}")
        if job.config.review.enabled:  # the last review did not know of them, even if the code stays as it is
            work.review.passed_code = work.review.passed_criteria = None
    job.emit("info", f"The agent gets your {'note' if len(notes) == 1 else count(len(notes), 'note')}")


def report_too_late(job: Job) -> None:
    """Say which notes no call will have, now that the feature has landed."""
    if job.record.notes:
        with job.transaction() as state:
            for note in _take(state.record(job.id)):
                job.emit("warning", f"It was merged before any call had your note: {one_line(note)}")


def _take(record: FeatureRecord) -> list[str]:
    notes = record.notes
    record.notes = []
    return notes
