import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.support.shop import HEADER, INDEX, Shop, until

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-mail"
HANG = 'echo half >"$RALPH_FEATURE.txt"; echo $$ >"$OUT/$$"; mv "$OUT/$$" "$OUT/$RALPH_FEATURE.pid"; sleep 600'


def after(marker):
    return f'until [ -e "$OUT/{marker}" ]; do sleep 0.05; done; honest'


def hanging_agent(shop, feature):
    file = shop.out / f"{feature}.pid"
    until(file.exists)
    return psutil.Process(int(file.read_text()))


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_free_slot_is_refilled_while_a_slow_feature_runs(shop):
    for name in (A, B, C):
        shop.add(name)
    shop.script(A, implement=after("third-began"))
    shop.script(C, implement='touch "$OUT/third-began"; honest')

    shop.run("2")

    assert sorted(shop.landed()) == [A, B, C]
    assert shop.git("status", "--porcelain") == ""
    assert shop.git("branch", "--format=%(refname:short)") == "main"
    assert len(shop.git("worktree", "list").splitlines()) == 1


def test_a_feature_that_waits_holds_no_slot(shop):
    shop.add(A)
    shop.add(B)
    shop.add(C, needs="FEAT-001")

    output = shop.ralph("orchestrator", "1", "--no-wait", code=2)

    assert [shop.status(name)["waiting_for"] for name in (A, B, C)] == ["approval", "approval", "dependency"]
    assert f"Until then these cannot start: {C}" in output
    assert f"ralph approve {A}" in output


def test_one_of_three_always_fails_and_the_others_land(shop):
    for name in (A, B, C):
        shop.add(name)
    shop.script(B, implement="exit 1", fix="exit 1", replan="exit 1")

    *events, result = map(json.loads, shop.run("--json", code=1).splitlines())

    assert sorted(shop.landed()) == [A, C]
    assert (result["type"], result["completed"], result["failed"]) == ("result", [A, C], [B])
    assert {event["feature"] for event in events if event["type"] == "landed"} == {A, C}
    state = json.loads((shop.root / "feature-loop-state.json").read_text())
    assert (sorted(state["completed"]), state["failed"]) == ([A, C], [B])


def test_a_faulty_row_holds_back_only_itself(shop):
    shop.add(A, needs="FEAT-404")
    shop.add(B)

    output = shop.run(code=1)

    assert shop.landed() == [B]
    assert "FEAT-404" in output


@pytest.mark.long
def test_only_narrows_the_run_and_feature_takes_any_row(shop):
    shop.add(A)
    shop.add(B)
    shop.add(C, status="🔴 Blocked")

    shop.run("--only", "feat-002")
    shop.ralph("feature", "FEAT-003", "--auto-merge")

    assert shop.landed() == [B, C]
    assert shop.status(A)["status"] == "pending"


def test_uncommitted_documents_hold_a_feature_until_the_given_command_is_run(shop):
    shop.add(A)
    shop.write({f"docs/features/{A}/design.md": "# Design\n\nA better one.\n"})
    run = shop.start("orchestrator", "--auto-merge")

    command = next(line for line in run.stdout if "git add" in line).partition("Run: ")[2]
    assert shop.steps(A) == []
    subprocess.run(command, shell=True, cwd=shop.root, check=True)

    shop.finish(run)
    assert "A better one." in shop.prompts(A)[0]


def test_a_row_added_in_mid_run_is_built_too(shop):
    shop.add(A)
    shop.script(A, implement=after("second-began"))
    shop.script(B, implement='touch "$OUT/second-began"; honest')
    run = shop.start("orchestrator", "--auto-merge")
    until(lambda: shop.steps(A))

    shop.add(B)

    shop.finish(run)
    assert sorted(shop.landed()) == [A, B]


@pytest.mark.long
def test_stop_ends_one_feature_and_then_all_and_keeps_their_work(shop):
    for name in (A, B):
        shop.add(name)
        shop.script(name, implement=[HANG, "honest"])
    run = shop.start("orchestrator", "--auto-merge")
    first, second = hanging_agent(shop, A), hanging_agent(shop, B)

    assert "already running" in shop.ralph("orchestrator", code=64)
    shop.ralph("stop", "FEAT-001")
    assert (gone(first), gone(second)) == (True, False)
    shop.write({"ralph.yaml": "broken: ["})
    shop.ralph("stop")
    assert gone(second)
    shop.finish(run, code=130)

    shop.git("checkout", "ralph.yaml")
    assert shop.git("show", f"feature/002-cart:{B}.txt") == "half"
    assert [shop.status(name)["status"] for name in (A, B)] == ["stopped", "stopped"]
    shop.run()
    assert sorted(shop.landed()) == [A, B]


def test_ctrl_c_stops_the_agent_and_exits_130(shop):
    shop.add(A)
    shop.script(A, implement=HANG)
    run = shop.start("orchestrator")
    agent = hanging_agent(shop, A)

    run.send_signal(signal.SIGINT)

    assert "The work is kept" in shop.finish(run, code=130)
    assert gone(agent)


def test_ralph_feature_beside_an_orchestrator_builds_it_once(shop):
    shop.add(A)
    shop.add(B)
    shop.script(A, implement=after("second-began"))
    shop.script(B, implement='touch "$OUT/second-began"; honest')
    single = shop.start("feature", A, "--auto-merge")
    until(lambda: shop.steps(A))

    shop.run()

    shop.finish(single)
    assert sorted(shop.landed()) == [A, B]
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_stored_pid_that_is_now_a_strangers_is_not_running_and_is_never_signalled(shop):
    shop.add(A)
    with subprocess.Popen(["sleep", "600"]) as stranger:
        process = {"pid": stranger.pid, "started": 1.0}
        state = {
            "orchestrator": {"status": "running", "pid": stranger.pid},
            "features": {A: {"status": "running", "pid": stranger.pid, "process": process}},
            "runners": [{"process": process, "features": None}],
        }
        shop.write({"feature-loop-state.json": json.dumps(state)})

        status = json.loads(shop.ralph("status", "--json"))
        stop = shop.ralph("stop")
        shop.run()
        survived = stranger.poll() is None
        stranger.kill()

    assert (status["orchestrator"]["status"], status["features"][A]["status"]) == ("stopped", "stopped")
    assert "Nothing is running" in stop
    assert survived


def test_a_damaged_state_file_is_set_aside_and_progress_comes_from_git(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.lose_state()
    shop.write({"feature-loop-state.json": '{"features": {"FEAT'})

    output = shop.run()

    assert "was damaged" in output
    assert [file.read_text() for file in shop.root.glob(".ralph/state-damaged-*")] == ['{"features": {"FEAT']
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_newer_state_file_is_shown_and_never_written(shop):
    shop.add(A)
    newer = json.dumps({"schema_version": 99, "features": {A: {"cost_usd": 1.5, "novel": 1}}})
    shop.write({"feature-loop-state.json": newer})

    assert shop.status(A)["cost_usd"] == 1.5
    assert "newer ralph" in shop.run(code=64)
    assert (shop.root / "feature-loop-state.json").read_text() == newer


def test_status_json_has_exactly_the_public_keys(shop):
    shop.add(A)

    status = json.loads(shop.ralph("orchestrator", "--status", "--json"))

    assert list(status) == ["schema_version", "orchestrator", "features", "completed", "failed"]
    assert status["orchestrator"] == {"status": "idle", "started_at": None, "max_parallel": None, "pid": None}
    unknown = ["waiting_for", "reason", "pr_url", "cost_usd", "branch", "worktree", "pid", "started_at", "updated_at"]
    known = {"status": "pending", "phase": "interview", "iterations": 0, "failures": 0}
    known |= {
        "claim": None,
        "proof": None,
        "findings": [],
        "criteria": [],
        "input_tokens": 0,
        "output_tokens": 0,
        "calls_by_agent": {},
    }
    assert status["features"] == {A: dict.fromkeys(unknown) | known}


def test_it_works_from_a_subfolder_of_a_linked_worktree_under_a_path_with_spaces(tmp_path):
    shop = Shop(tmp_path / "my work", "the shop")
    shop.add(A)
    linked = shop.root.parent / "linked one"
    shop.git("worktree", "add", "-q", "-b", "develop", str(linked))
    shop.env["GIT_DIR"] = os.devnull

    shop.ralph("orchestrator", "--auto-merge", cwd=linked / "docs")

    assert (linked / f"{A}.txt").exists()
    assert "Complete" in (linked / INDEX).read_text()
    assert shop.landed() == []


@pytest.mark.long
def test_sixteen_features_start_at_once_with_no_lock_error(shop):
    names = [f"FEAT-{number:03}-part" for number in range(16)]
    for name in names:
        shop.add(name)

    output = shop.run("16")

    assert sorted(shop.landed()) == names
    assert "lock" not in output
    assert all(line.startswith("- **[") for line in (shop.root / "activity.md").read_text().splitlines())
    assert {shop.stored(name)["iterations"] for name in names} == {2}


@pytest.mark.long
def test_a_run_lands_only_what_it_has_taken(shop):
    for name in (A, B, C):
        shop.add(name)
    shop.ralph("orchestrator", "--no-wait", code=2)
    for name in (A, B, C):
        shop.ralph("approve", name)
    shop.commit({INDEX: (shop.root / INDEX).read_text().replace("⚪ Pending", "🔴 Blocked", 1)})

    shop.ralph("orchestrator", "--only", B)
    assert shop.landed() == [B]
    shop.ralph("orchestrator")
    assert shop.landed() == [B, C]


@pytest.mark.long
def test_auto_merge_does_not_reach_a_feature_that_another_process_runs_without_it(shop):
    shop.add(A)
    shop.start("feature", A, "--no-auto-merge")
    until(lambda: shop.stored(A).get("waiting_for") == "approval")
    shop.add(B)

    shop.run(code=2)

    assert shop.landed() == [B]


def test_a_feature_whose_spec_is_being_edited_does_not_take_the_freed_slot(shop):
    shop.add(A)
    shop.add(B)
    shop.script(A, implement=after("edited"))
    run = shop.start("orchestrator", "1", "--auto-merge", "--no-wait")
    until(lambda: shop.steps(A))

    shop.write({f"docs/features/{B}/spec.md": "Half a thought"})
    (shop.out / "edited").touch()

    shop.finish(run, code=2)
    assert (shop.landed(), shop.steps(B)) == ([A], [])


def test_a_broken_index_leaves_the_controls_working_and_a_removed_row_stops_its_feature(shop):
    shop.add(A)
    shop.script(A, implement=HANG)
    run = shop.start("orchestrator")
    agent = hanging_agent(shop, A)

    shop.commit({INDEX: "junk"})
    assert "running" in shop.ralph("status", A)
    shop.commit({INDEX: HEADER})

    assert "Its row is gone" in shop.finish(run, code=130)
    assert gone(agent)


def test_a_feature_may_have_the_name_of_one_of_ralphs_locks(shop):
    for name in ("advance", "worktrees"):
        shop.add(name)
    shop.run()

    assert sorted(shop.landed()) == ["advance", "worktrees"]
