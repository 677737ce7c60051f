"""Measures the time from Ctrl-C or SIGTERM to exit, while an agent, a worktree's gate and a trial's gate all run."""

import signal
import time
from collections.abc import Iterator

from benchmarks import aftermath
from benchmarks.contenders import expect
from benchmarks.rig import descendants, place_of
from benchmarks.table import Bench, Row
from tests.support.shop import Shop, until

LIMIT_SECONDS = 5
_NAPS = ("6001", "6002", "6003")  # their lengths tell them apart
_SCRIPTS = {"FEAT-001-a": "sleep 6001", "FEAT-002-b": "touch slow; honest", "FEAT-003-c": "touch tried x.flag; honest"}
# A trial's checkout has no ignored files.
_GATE = "[ ! -e slow ] || sleep 6002; [ ! -e tried ] || [ -e x.flag ] || sleep 6003"


def time_to_stop(bench: Bench) -> Iterator[Row]:
    shop = bench.shop()
    shop.commit({".gitignore": "*.flag\n*.log\n"})
    shop.configure(gates={"test": _GATE})
    for name, script in _SCRIPTS.items():
        shop.add(name)
        shop.script(name, implement=script)
    for how in (signal.SIGINT, signal.SIGTERM):
        longest = max(_seconds_to_stop(shop, how) for _ in bench.repeats())
        yield Row(
            f"Longest time from {how.name} to exit, {place_of(shop)}",
            f"{longest:.1f} s",
            target=f"at most {LIMIT_SECONDS} s",
            met=longest <= LIMIT_SECONDS,
        )


def _seconds_to_stop(shop: Shop, how: signal.Signals) -> float:
    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until(lambda: all(descendants(nap) for nap in _NAPS))
    began = time.monotonic()
    run.send_signal(how)
    shop.finish(run, code=130)
    seconds = time.monotonic() - began
    left = aftermath.nothing_running(shop, patience=0)
    expect(not left, left)
    return seconds
