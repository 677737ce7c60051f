"""Today's ralph finishes what a released ralph left in mid-run, and repeats no agent call that had ended."""

import contextlib
import json
import os
import signal
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import psutil
import pytest

from tests.support.shop import until

RELEASES = [
    "477a225",
]
CHECKOUT = Path(__file__).resolve().parents[2]
COST_OF_A_CALL = 0.01  # as the scripted agent reports it

LANDED = "FEAT-001-landed"
PROPOSED = "FEAT-002-proposed"
APPROVED = "FEAT-003-approved"
ASKING = "FEAT-004-asking"
CONFLICTED = "FEAT-005-conflicted"  # paused, since the agent could not resolve it
RESOLVING = "FEAT-006-resolving"  # killed with the merge open
KILLED = "FEAT-007-killed"

# For each feature: the calls that the release makes, and those that are left for today's ralph.
CALLS = {
    LANDED: (["implement", "review", "wrapup"], []),
    PROPOSED: (["implement", "review"], ["wrapup"]),
    APPROVED: (["implement", "review"], ["wrapup"]),
    ASKING: (["implement"], ["implement", "review", "wrapup"]),
    CONFLICTED: (["implement", "review", "resolve"], ["resolve", "review", "wrapup"]),
    RESOLVING: (["implement", "review", "resolve"], ["resolve", "review", "wrapup"]),
    KILLED: (["implement", "implement"], ["implement", "review", "wrapup"]),
}
CUT_OFF = (RESOLVING, KILLED)
HANG = 'touch "$OUT/$RALPH_FEATURE.hanging"; sleep 600'


class Release:
    """A commit of this project, installed in an environment of its own that borrows the tests' dependencies."""

    def __init__(self, commit, folder):
        self.source, self.programs = folder / "source", folder / "environment/bin"
        self.source.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=self.source, check=True)

        venv.create(self.programs.parent, symlinks=True)
        (packages,) = self.programs.parent.glob("lib/python*/site-packages")
        # Python reads no .pth file in a folder added this way, so the checkout's editable install stays out.
        (packages / "release.pth").write_text(f"{self.source}\n{sysconfig.get_path('purelib')}\n")

        project = tomllib.loads((self.source / "pyproject.toml").read_text())["project"]
        module, function = project["scripts"]["ralph"].split(":")
        ralph = self.programs / "ralph"
        ralph.write_text(f"#!{self.programs}/python\nimport sys, {module}\nsys.exit({module}.{function}())\n")
        ralph.chmod(0o755)

    @contextlib.contextmanager
    def installed_in(self, shop):
        path = shop.env["PATH"]
        shop.env["PATH"] = f"{self.programs}{os.pathsep}{path}"
        yield
        shop.env["PATH"] = path

    def assert_runs_in(self, process):
        """Checks that the process's own interpreter, environment and folder lead to the release's code."""
        code = "import feature_loop, orchestrator; print(feature_loop.__file__, orchestrator.__file__, sep='\\n')"
        command = [process.cmdline()[0], "-P", "-c", code]
        files = subprocess.check_output(command, env=process.environ(), cwd=process.cwd(), text=True).splitlines()
        assert {Path(file).parents[1] for file in files} == {self.source}


@pytest.fixture(params=RELEASES)
def release(request, tmp_path_factory):
    commit = request.param
    if subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=CHECKOUT, capture_output=True).returncode:
        pytest.skip(f"The release {commit} is not in this copy's history. It needs a full clone.")
    return Release(commit, tmp_path_factory.mktemp("release"))


def wait_for(condition, run):
    until(lambda: condition() or run.poll() is not None)
    assert run.poll() is None, run.communicate()[0]


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(shop, run, loops=()):
    """Kills a run and its feature loops so that none can tidy up, and waits until their agents are gone."""
    family = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGSTOP)
    for loop in loops:
        loop.kill()
    run.kill()
    shop.finish(run, -signal.SIGKILL)
    until(lambda: all(has_ended(process) for process in family))


def leave_features_in_mid_run(shop, release):
    shop.configure(review={"enabled": True}, limits={"max_failures": 1})
    for feature in (LANDED, PROPOSED, APPROVED, ASKING, CONFLICTED, RESOLVING):
        shop.add(feature)
    shop.add(KILLED, tasks=6)
    # Each of these two conflicts with LANDED, and not with the other.
    shop.script(LANDED, implement="echo landed >left.txt; echo landed >right.txt; honest")
    shop.script(CONFLICTED, implement="echo conflicted >left.txt; honest", resolve=["echo Too hard.", "honest"])
    shop.script(RESOLVING, implement="echo resolving >right.txt; honest", resolve=[HANG, "honest"])
    shop.script(ASKING, implement=["echo 'Redis or files?'; echo NEEDS_INPUT", "honest"])
    shop.script(KILLED, implement=["honest", f"echo unsaved >draft.txt; {HANG}", "honest"])

    run = shop.start("orchestrator", str(len(CALLS)))
    for feature in (LANDED, PROPOSED, APPROVED, CONFLICTED, RESOLVING):
        wait_for(lambda feature=feature: shop.stored(feature).get("waiting_for") == "approval", run)
    wait_for(lambda: shop.stored(ASKING).get("status") == "needs_input", run)
    shop.ralph("approve", LANDED)
    wait_for(lambda: shop.stored(LANDED)["status"] == "complete", run)
    shop.ralph("approve", CONFLICTED)
    wait_for(lambda: shop.stored(CONFLICTED)["status"] == "paused", run)
    shop.ralph("approve", RESOLVING)
    wait_for(lambda: all((shop.out / f"{feature}.hanging").exists() for feature in CUT_OFF), run)

    loops = [psutil.Process(shop.stored(feature)["pid"]) for feature in CUT_OFF]
    for process in (psutil.Process(run.pid), *loops):
        release.assert_runs_in(process)
    kill(shop, run, loops)
    shop.ralph("approve", APPROVED)


def standing(shop):
    """What `ralph status --json` says of each feature, without the wording and the times."""
    keys = ("status", "waiting_for", "phase", "iterations", "failures", "cost_usd", "branch")
    features = json.loads(shop.ralph("status", "--json"))["features"]
    return {name: {key: feature[key] for key in keys} for name, feature in features.items()}


def histories(shop):
    """The text of each file that ralph only adds to."""
    files = [shop.root / "activity.md", shop.root / ".ralph/events.jsonl"]
    return {file: file.read_text() for file in files}


def report(shop):
    shop.ralph("report")
    return (shop.root / ".ralph/report.html").read_text()


def assert_views_show_the_old_work(shop, feature):
    shown = shop.ralph("show", feature)
    assert f"{feature}.txt" in shown
    assert "`test` passed at" in shown
    assert "Did the review." in shop.ralph("logs", feature)
    page = report(shop)
    assert [name for name in CALLS if name not in page] == []


def test_features_that_a_release_left_in_mid_run_are_finished(shop, release):
    with release.installed_in(shop):
        leave_features_in_mid_run(shop, release)
        old_standing = standing(shop)
    old_histories, old_main = histories(shop), shop.git("rev-parse", "main")
    assert {name: shop.steps(name) for name in CALLS} == {name: old for name, (old, _) in CALLS.items()}

    assert standing(shop) == old_standing
    assert "Redis or files?" in shop.ralph("status")
    assert_views_show_the_old_work(shop, PROPOSED)

    # Until a person decides, only what was approved before lands.
    shop.ralph("orchestrator", "--no-wait", code=1)
    assert shop.landed() == [LANDED, APPROVED]
    for name in (PROPOSED, ASKING, CONFLICTED):
        assert shop.steps(name) == CALLS[name][0]

    shop.ralph("approve", PROPOSED)
    shop.ralph("answer", ASKING, "-m", "Use Redis")
    shop.ralph("resume", CONFLICTED)
    shop.run()

    assert {name: shop.steps(name) for name in CALLS} == {name: old + new for name, (old, new) in CALLS.items()}
    assert sorted(shop.landed()) == list(CALLS)
    assert "Use Redis" in shop.prompts(ASKING)[1]
    assert shop.git("show", "main:left.txt").split() == ["conflicted", "landed"]
    assert shop.git("show", "main:right.txt").split() == ["resolving", "landed"]
    assert shop.git("show", "main:draft.txt") == "unsaved"
    assert shop.git("merge-base", old_main, "main") == old_main
    assert shop.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert sorted(shop.root.parent.iterdir()) == sorted([shop.root, shop.out])
    for name, feature in standing(shop).items():
        paid_calls = len(shop.steps(name)) - CUT_OFF.count(name)
        assert (feature["status"], feature["cost_usd"]) == ("complete", pytest.approx(paid_calls * COST_OF_A_CALL))
    for file, text in histories(shop).items():
        assert text.startswith(old_histories[file])
    assert_views_show_the_old_work(shop, LANDED)


def only_loop(shop):
    (loop,) = json.loads(shop.ralph("loop", "status", "--json"))["loops"]
    return loop


def test_a_loop_that_a_release_left_in_mid_run_is_finished(shop, release):
    # A loop's agent is told of no feature, and the scripted one files its calls under one.
    agent = shop.out / "claude"
    agent.write_text(agent.read_text().replace("exec", "RALPH_FEATURE=loop RALPH_FEATURE_DIR=. exec", 1))
    work = [
        "echo first >>work.txt; echo Did the first part.",
        f"echo second >>work.txt; {HANG}",
        "echo third >>work.txt; echo DONE",
    ]
    shop.script("loop", loop=work)

    with release.installed_in(shop):
        run = shop.start("loop", "iterate", "-p", "Mend it", "--until", "review.issues.high == 0")
        wait_for((shop.out / "loop.hanging").exists, run)
        release.assert_runs_in(psutil.Process(run.pid))
        kill(shop, run)
        old = only_loop(shop)
    name = old["loop_id"]
    assert (old["status"], old["cost_usd"], len(old["iterations"])) == ("paused", COST_OF_A_CALL, 1)

    opened = only_loop(shop)
    for key in ("loop_id", "kind", "status", "exit_reason", "task", "current_iteration", "cost_usd"):
        assert opened[key] == old[key]
    assert "paused" in shop.ralph("status", name)
    assert standing(shop) == {}
    assert "Did the first part." in shop.ralph("logs", name)
    assert name in report(shop)

    result = json.loads(shop.ralph("loop", "iterate", "--continue", "--json").splitlines()[-1])

    assert shop.steps("loop") == ["loop", "loop", "loop", "review"]  # the review shows that `--until` was kept
    assert "Mend it" in shop.prompts("loop")[2]
    assert (shop.root / "work.txt").read_text().split() == ["first", "second", "third"]
    assert (result["loop_id"], result["success"]) == (name, True)
    assert result["cost_usd"] == pytest.approx(3 * COST_OF_A_CALL)
    assert only_loop(shop)["iterations"][0].items() >= old["iterations"][0].items()
    assert "Did the first part." in shop.ralph("logs", name)
    assert name in report(shop)
