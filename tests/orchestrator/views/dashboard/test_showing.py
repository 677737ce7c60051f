"""What is on the screen: a large backlog, hostile text, and loops."""

import subprocess
import time

import psutil

from feature_loop.events import now
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.store.process import Process, _start_time
from feature_loop.store.record import Breaker
from orchestrator.views.dashboard.reader import BoardReader
from tests.orchestrator.views.dashboard.driving import drive, project_at
from tests.support.records import record_of
from tests.support.shop import HEADER, INDEX, PATIENCE_SECONDS

A, B = "FEAT-001-auth", "FEAT-002-cart"


def test_two_hundred_features_put_the_urgent_first_and_can_be_searched(shop):
    names = [f"FEAT-{number:03}-thing" for number in range(1, 201)]
    index = HEADER + "".join(f"| {name} | Title {name[5:8]} | Pending | P1 | - |\n" for name in names)
    shop.write({INDEX: index} | {f"docs/features/{name}/spec.md": "# Spec\n" for name in names})
    shop.git("add", ".")
    shop.git("commit", "-qm", "A backlog")
    project = project_at(shop.root)
    with project.state.edit() as state:
        state.features[names[149]] = record_of("paused", phase="plan", failures=3, cost_usd=1.5, started_at=now())
        state.features[names[179]] = record_of("waiting", "usage_limit", wake_at=time.time() + 10_700)

    async def story(user):
        await user.sees("0/200 complete · 1 for you", "↓ 193 more", "breaker open: 3 of 3 failures")
        assert user.row(names[149]) == f"▸ {names[149]} paused ●●○····· plan 0s $1.50 open"
        await user.press("j")
        await user.sees(f"▸ {names[179]} usage limit", "going on in 2:")
        for keys, place in ((["end"], 199), (["k", "up"], 197), (["pageup"], 190), (["home", "pagedown"], 5)):
            await user.press(*keys)
            await user.sees(f"▸ {names[place]}")
        await user.press("G", "tab")
        await user.sees(f"▸ {names[149]}")
        await user.press("u")
        await user.sees(f"▸ {names[149]} pending", "↑ 1")  # the selection follows its row down the list
        await user.press("/", *"077q")
        await user.sees("0 with “077q”")
        await user.press("backspace", "enter")
        await user.sees(f"▸ {names[76]}", "1 with “077”", "q quit")
        await user.press("escape", "?")
        await user.sees("the next row that needs you")
        await user.press("escape")
        await user.sees(f"▸ {names[76]}", "more")
        for size in ((10, 3), (140, 40)):
            await user.pilot.resize_terminal(*size)
        await user.sees("Now", "Title 078")
        await user.press("q")

    assert drive(project, story) == 0
    board = BoardReader(project, None)
    assert len(board.read().rows) == 200
    assert board.read() is None  # at rest, nothing is read again


def test_hostile_text_stays_text_and_no_color_is_honoured(shop, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    hostile, shown = "[red]$(id)[/b] \x1b[2J\x1b]0;t\x07{{7}}\u202e 漢字", "[red]$(id)[/b] ]0;t{{7}} 漢字"
    shop.add(A, title=f"title {hostile}")
    shop.add(B)
    project = project_at(shop.root)
    with project.state.edit() as state:
        state.features[A] = record_of("paused", reason=f"reason\n{hostile}" + " long" * 400, calls=1)
    project.logs(A).append("transcript.log", f"transcript {hostile}\n")

    async def story(user):
        await user.sees(f"title {shown}", f"reason {shown}", "Next: ralph logs")
        project.journal.emit("agent", A, f"said {hostile}")
        project.journal.emit("failure", B, f"other {hostile}")
        await user.sees(f"said {shown}", f"{B} other {shown}")
        written = user.app.screen._compositor.render_full_update().render_segments(user.app.console)
        assert not any(code in written for code in ("\x1b[2J", "\x07", "\u202e", "31m", "33m", "38;"))
        await user.press("l")
        await user.sees(f"transcript {shown}")

    drive(project, story)


def test_a_loop_needs_no_backlog_or_commit_and_can_be_stopped(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    store, name = LoopStore(tmp_path), "calm-wren-100"
    loop = LoopState(loop_id=name, kind="tasks", stage="execute", task="Tidy [b]up", current_iteration=4, cost_usd=0.5)
    loop.tasks_completed, loop.tasks_total, loop.breaker = 1, 3, Breaker(stagnant=2)

    async def story(user):
        await user.sees(f"▸ {name} running execute iter 4 1/3", "$0.50 2/3", "tasks: Tidy [b]up", "changed nothing")
        await user.press("s")
        await user.sees(f"Stop {name}?")
        await user.press("y")
        await user.sees(f"{name} stopped", "Next: ralph loop tasks --continue")

    with subprocess.Popen(["sleep", "600"]) as process:
        try:
            loop.process = Process(process.pid, _start_time(psutil.Process(process.pid)))
            store.save(loop)
            drive(project_at(tmp_path), story, [name])
            assert process.wait(PATIENCE_SECONDS) == -15
        finally:
            process.kill()
