"""Checks what must hold after a run, however often it was killed. Each check returns a list of faults."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Collection

import psutil

from benchmarks.rig import read_state
from tests.support.shop import INDEX, Shop


def landed_once(shop: Shop, features: Collection[str]) -> list[str]:
    """Checks that each feature landed, was wrapped up and is marked complete exactly once."""
    landed = shop.landed()
    subjects = shop.git("log", "--format=%s", "main").splitlines()
    complete_rows = [row for row in shop.git("show", f"main:{INDEX}").splitlines() if "Complete" in row]
    counts = {}
    for name in features:
        counts[f"{name} landed"] = landed.count(name)
        counts[f"{name} was wrapped up"] = subjects.count(f"{name}: wrap up")
        counts[f"{name} is complete in the index"] = len([row for row in complete_rows if f"[{name}]" in row])
    return [f"{what} {times} times" for what, times in counts.items() if times != 1]


def work_kept(shop: Shop, receipts: Collection[str]) -> list[str]:
    """Checks that what the agent wrote is on the base. A receipt is a path, a space, and text written there."""
    faults = []
    for receipt in sorted(receipts):
        path, _, text = receipt.partition(" ")
        shown = subprocess.run(["git", "show", f"main:{path}"], cwd=shop.root, capture_output=True, text=True)
        if text not in shown.stdout:
            faults.append(f"{path} is not on the base as it was written")
    return faults


def state_parses(shop: Shop) -> list[str]:
    """Checks that the state file is whole, and that ralph has set none aside as damaged."""
    try:
        read_state(shop)
    except ValueError as error:
        return [f"The state file is damaged: {error}"]
    return [f"The state file was damaged: {file}" for file in shop.root.glob(".ralph/state-damaged-*")]


def no_traceback(shop: Shop, output: str) -> list[str]:
    """Checks the run's output and the feature loops' logs for a traceback."""
    logs = [log.read_text() for log in shop.root.glob(".ralph/logs/*/loop.log")]
    faults = []
    for text in [output, *logs]:
        if "Traceback" in text:
            start = text.index("Traceback")
            faults.append(text[start : start + 3000])
    return faults


def no_files_left(shop: Shop) -> list[str]:
    """Checks that no worktree, branch or uncommitted file is left."""
    folders = {*shop.root.parent.iterdir(), *shop.root.glob(".git/worktrees/*"), *shop.root.glob(".git/ralph-*")}
    folders -= {shop.root, shop.out}
    refs = set(shop.git("for-each-ref", "--format=%(refname)").split()) - {"refs/heads/main"}
    changes = shop.git("status", "--porcelain").splitlines()
    return [f"Left behind: {name}" for name in [*folders, *refs, *changes]]


def nothing_running(shop: Shop, patience: float = 30) -> list[str]:
    """Checks that no process or container is left. It waits, since a killed process's cleaner may be at work."""
    give_up = time.monotonic() + patience
    while True:
        left = [*_processes(), *_containers(shop)]
        if not left or time.monotonic() >= give_up:
            return [f"Still running: {name}" for name in left]
        time.sleep(0.1)


def _containers(shop: Shop) -> set[str]:
    """Finds the run's containers, by age as well as by ralph's labels, which it may have failed to set."""
    if not hasattr(shop, "engine"):
        return set()
    began = int((shop.root / ".git/HEAD").stat().st_mtime)
    names = set(shop.leftovers())
    for container in shop.engine.client.api.containers(all=True):
        if container["Created"] >= began:
            names.update(name.lstrip("/") for name in container["Names"] or ())
    return names


def _processes() -> list[str]:
    """Finds the run's processes by the home that was made for it, since an orphan is nobody's descendant."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get("HOME") == os.environ["HOME"]:
                found.append(f"{process.pid} {json.dumps(process.cmdline())[:200]}")
    return found
