"""Agents that do not end, and output and documents far larger than usual."""

import json

import psutil
import pytest

from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.store.journal import LARGEST_LOG, Logs
from tests.support.shop import HEADER, INDEX

A, B = "FEAT-001-auth", "FEAT-002-cart"
SPEC = f"docs/features/{A}/spec.md"


def become_the_agent(shop, script):
    """Unlike a scripted step, this has the agent's own stdout."""
    (shop.out / "claude").write_text(f'#!/bin/sh\nOUT="{shop.out}"\n{script}\n')


def result(text, cost):
    return json.dumps({"type": "result", "result": text, "total_cost_usd": cost})


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.long
def test_silence_and_endless_output_are_ended_and_retried_with_the_work_kept(shop):
    shop.configure(limits={"max_failures": 2, "idle_minutes": 0.04, "timeout_minutes": 0.07})
    shop.add(A)
    become_the_agent(
        shop, "echo $RALPH_STEP >>work.txt; [ $RALPH_STEP = fix ] || sleep 600; while sleep 0.02; do echo more; done"
    )

    output = shop.run(code=1)

    assert "ended after 0.04 minutes with no output" in output
    assert "ended after 0.07 minutes, its time limit" in shop.stored(A)["reason"]
    assert shop.git("show", "feature/001-auth:work.txt") == "implement\nfix"


@pytest.mark.long
def test_a_huge_spec_and_a_wild_stream_that_never_closes_still_land(shop):
    shop.add(A)
    shop.commit({SPEC: (shop.root / SPEC).read_text() + "\n## Notes\n\n" + ("word " * 200 + "\n\n") * 1050})
    last = result('a "quoted" line\n' * 1_200_000 + "The last word.", 0.25)
    (shop.out / "stream").write_text(f"not JSON\n[1]\n{result('<phase>NEEDS_INPUT</phase>', 0.1)}\n{last}\n")
    become_the_agent(
        shop,
        """
        [ $RALPH_STEP = implement ] || exit 0
        wc -c >"$OUT/prompt-size"
        echo built >work.txt; echo '- [x] T1 Task 1' >$RALPH_FEATURE_DIR/tasks.md
        sleep 600 & echo $! $$ >"$OUT/pids"
        perl -MPOSIX -e 'setsid; exec "sleep", 600' & echo $! >>"$OUT/pids"
        cat "$OUT/stream"; wait
        """,
    )

    shop.run()

    record = shop.stored(A)
    assert (shop.landed(), record["cost_usd"], record["failures"]) == ([A], 0.25, 0)
    assert record["summary"].endswith("The last word.")
    assert int((shop.out / "prompt-size").read_text()) < 100_000
    assert [gone(int(pid)) for pid in (shop.out / "pids").read_text().split()] == [True] * 3


def test_an_oversized_spec_holds_back_its_feature_and_an_oversized_index_the_run(shop):
    shop.add(A)
    shop.add(B)
    shop.commit({SPEC: "[" * (LARGEST_DOCUMENT + 1)})

    assert f"{SPEC} is over the limit of 4 MB" in shop.run(code=1)
    assert (shop.steps(A), shop.landed()) == ([], [B])

    shop.commit({INDEX: HEADER + "|" * LARGEST_DOCUMENT})
    assert f"{INDEX} is over the limit of 4 MB" in shop.run(code=64)


def test_a_log_stops_at_its_limit_and_says_so(tmp_path):
    logs = Logs(tmp_path)
    for _ in range(40):
        logs.append("out.log", "x" * (1 << 20))

    text = (tmp_path / "out.log").read_text()
    assert text.count("x") == LARGEST_LOG + (1 << 20)
    assert text.endswith("over the limit of 32 MB.]\n")
