"""What must hold after a run, however often it was killed. Each check returns what is wrong."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Collection

import psutil

from feature_loop.store.state_file import StateFile
from tests.feature_loop.sandboxes.docker.conftest import ContainedShop
from tests.support.shop import INDEX, Shop


def landed_once(shop: Shop, features: Collection[str]) -> list[str]:
    landed, subjects = shop.landed(), shop.git("log", "--format=%s", "main").splitlines()
    counts = {f"{name} landed": landed.count(name) for name in features}
    counts |= {f"{name} was wrapped up": subjects.count(f"{name}: wrap up") for name in features}
    rows = shop.git("show", f"main:{INDEX}").splitlines()
    counts |= {
        f"{name} is complete in the index": sum(f"[{name}]" in r and "Complete" in r for r in rows) for name in features
    }
    return [f"{what} {times} times" for what, times in counts.items() if times != 1]


def work_kept(shop: Shop, receipts: Collection[str]) -> list[str]:
    """A receipt is a path, a space, and text that the agent had finished writing there."""
    lost = []
    for path, _, text in (receipt.partition(" ") for receipt in sorted(receipts)):
        if (
            text
            not in subprocess.run(["git", "show", f"main:{path}"], cwd=shop.root, capture_output=True).stdout.decode()
        ):
            lost.append(f"{path} is not on the base as it was written")
    return lost


def state_parses(shop: Shop) -> list[str]:
    damage = StateFile(shop.root).damage() or next(shop.root.glob(".ralph/state-damaged-*"), None)
    return [f"The state file is damaged: {damage}"] if damage else []


def no_traceback(shop: Shop, output: str) -> list[str]:
    texts = [output, *(log.read_text() for log in shop.root.glob(".ralph/logs/*/loop.log"))]
    return [text[text.index("Traceback") :][:3000] for text in texts if "Traceback" in text]


def no_files_left(shop: Shop) -> list[str]:
    folders = {*shop.root.parent.iterdir(), *shop.root.glob(".git/worktrees/*"), *shop.root.glob(".git/ralph-*")}
    folders -= {shop.root, shop.out}
    refs = set(shop.git("for-each-ref", "--format=%(refname)").split()) - {"refs/heads/main"}
    return [f"Left behind: {name}" for name in [*folders, *refs, *shop.git("status", "--porcelain").splitlines()]]


def nothing_running(shop: Shop, patience: float = 30) -> list[str]:
    """The cleaner that a killed process leaves may itself still be at work, hence the patience."""
    give_up = time.monotonic() + patience
    while (left := [*_processes(), *_containers(shop)]) and time.monotonic() < give_up:
        time.sleep(0.1)
    return [f"Still running: {name}" for name in left]


def _containers(shop: Shop) -> set[str]:
    """By age as well as by ralph's labels, which it may have failed to set."""
    if not isinstance(shop, ContainedShop):
        return set()
    began = (shop.root / ".git/HEAD").stat().st_mtime
    newer = (found for found in shop.engine.client.api.containers(all=True) if found["Created"] >= int(began))
    return {*shop.leftovers(), *(name.lstrip("/") for found in newer for name in found["Names"] or ())}


def _processes() -> list[str]:
    """An orphan is nobody's descendant, but it still has the home that was made for this run."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get("HOME") == os.environ["HOME"]:
                found.append(f"{process.pid} {json.dumps(process.cmdline())[:200]}")
    return found
