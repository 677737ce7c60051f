"""The guards against a feature that goes round with nothing changed."""

from types import SimpleNamespace

import pytest

from feature_loop import cycle
from feature_loop.sandboxes.base import MAX_LOSSES
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import FeatureRecord


@pytest.fixture
def job():
    """A job whose branch never moves."""
    record = FeatureRecord()
    return SimpleNamespace(
        record=record,
        work=record.work,
        repo=SimpleNamespace(tip=lambda name: "abc"),
        branch=SimpleNamespace(name="feature/001-auth"),
        cancel=SimpleNamespace(requested=False),
        preparing=False,
    )


def test_a_phase_that_keeps_going_back_pauses_once_it_makes_no_more_calls(job, monkeypatch):
    visits = []

    def go_back(job):
        visits.append("merge")
        assert len(visits) < 100, "it never paused"
        job.record.calls = min(len(visits), 10)
        return "merge"

    monkeypatch.setattr(cycle, "_reconcile", lambda job: "merge")
    monkeypatch.setitem(cycle.CYCLE, "merge", SimpleNamespace(run=go_back))

    with pytest.raises(Halt, match="keeps going back"):
        cycle.run(job)
    assert len(visits) == 14


def test_a_feature_pauses_when_it_is_handed_on_five_times_since_its_last_call(job):
    endings = [cycle.unless_stuck(job, "unfinished") for _ in range(4)]
    job.record.calls += 1
    endings += [cycle.unless_stuck(job, "unfinished") for _ in range(4)]

    assert endings == ["unfinished"] * 8
    assert cycle.unless_stuck(job, "unfinished").status == "paused"


def test_lost_sandboxes_are_not_the_features_standstills(job):
    for _ in range(MAX_LOSSES - 1):
        job.work.losses += 1
        assert cycle.unless_stuck(job, "unfinished") == "unfinished"
