"""GitHub is down, or asks for patience."""

import time

import pytest

from feature_loop.forges.base import Unreachable
from feature_loop.landing import forge_worker
from feature_loop.landing.landed import landings
from tests.support.github.desk import A, B

pytestmark = pytest.mark.github


def test_a_rate_limit_gives_the_time_to_try_again(desk, hub):
    desk.propose()
    for limit, seconds in [
        ({"seconds": 3000}, 3000),
        ({"seconds": 3000, "status": 403}, 3000),
        ({"seconds": 500, "secondary": True, "status": 429}, 500),
        ({"seconds": None, "secondary": True}, 60),
        ({"seconds": -300, "error_type": "RATE_LIMIT"}, 60),  # by a clock that is behind ours
    ]:
        start = time.time()
        hub.rate_limit(**limit)
        with pytest.raises(Unreachable, match="rate limit") as caught:
            desk.poll()
        assert start + seconds - 1 <= caught.value.retry_at <= time.time() + seconds + 1
    assert desk.poll().waiting_for == "approval"


def test_the_poller_backs_off_and_says_so_once(desk, hub, monkeypatch):
    desk.propose()
    clock, polled = [time.time()], []
    monkeypatch.setattr(forge_worker, "time", type("Clock", (), {"time": lambda: clock[0]}))
    runner = forge_worker.ForgeWorker(desk.project, desk.forge, wake=lambda: None)
    hub.fail_next(2)
    hub.fail_next(1, status=None)
    hub.rate_limit(3, seconds=None, secondary=True)
    for minute in range(48):
        runner.collect()
        runner.poll(desk.project.state.read(), [A])
        polled += [minute] * runner.busy
        while runner.busy:
            runner.close()
            runner.collect()
        clock[0] += 60

    assert polled == [0, 1, 3, 7, 15, 30, 45, 46, 47]
    events = (desk.project.root / ".ralph" / "events.jsonl").read_text()
    assert (events.count("tried again"), events.count("answers again")) == (1, 1)


def test_a_merge_whose_answer_is_lost_is_found_and_not_repeated(desk, hub):
    merge = desk.queued()
    hub.drop_reply("PUT .*/merge")
    with pytest.raises(Unreachable):
        desk.forge.merge(merge)

    assert (desk.poll().status, list(landings(desk.project))) == ("pending", [A])
    assert sum(request.method == "PUT" for request in hub.requests) == 1


def test_a_push_that_cannot_get_through_loses_nothing(desk, hub):
    hub.before("GET .*/pulls", lambda: hub.bare.path.rename(hub.bare.path.with_name("away")))
    with pytest.raises(Unreachable, match=r"git (fetch|push) origin"):
        desk.propose()
    hub.bare.path.with_name("away").rename(hub.bare.path)

    assert desk.propose() == hub.pulls[0].head


@pytest.mark.long
def test_no_wait_exits_with_2_at_each_outage_and_a_rerun_goes_on(team, hub):
    team.add(A)
    team.add(B)
    hub.publish()
    for match, most in (("POST .*/pulls", 2), ("fragment standing", 1), ("PUT .*/merge", 1)):
        hub.requests.clear()
        hub.fail_next(100, match=match)
        output = team.run(code=2)
        assert "cannot be reached (HTTP 502)" in output
        assert sum(request.status == 502 for request in hub.requests) == most
        hub.faults.clear()

    team.run()
    assert [pull.state for pull in hub.pulls] == ["MERGED", "MERGED"]
    assert team.steps(A) == team.steps(B) == ["implement", "wrapup"]
    assert hub.show(hub.tip(), "docs/features/_index.md").count("Complete") == 2
    assert list(hub.bare.branches()) == ["main"]
