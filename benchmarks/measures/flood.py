"""Measures the peak resident memory while an agent prints a gigabyte."""

import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contenders import REPOSITORY, expect
from benchmarks.rig import LOOP_MODULE, descendants, place_of
from benchmarks.table import Bench, Row
from tests.support.contained_shop import CLAUDE, ContainedShop
from tests.support.shop import Shop

FEATURE = "FEAT-001-a"
LIMIT_MB = 100
LINE_BYTES = {"in lines of 1 kB": 1000, "in lines of 20 MB": 20_000_000, "with no newline": 0}
# Goes before the scripted agent, which would hold a script's output in its own memory.
_FLOOD = """#!/bin/sh
[ "$RALPH_STEP" != implement ] || python3 -c '
import json, math, sys
if {line}:
    event = dict(type="assistant", message=dict(content=[dict(type="text", text="word " * ({line} // 5))]))
    piece = (json.dumps(event) + "\\n").encode()
else:
    piece = b"word " * 200_000
for _ in range(math.ceil({total} / len(piece))):
    sys.stdout.buffer.write(piece)
' || exit
"""


def peak_memory(bench: Bench) -> Iterator[Row]:
    megabytes = bench.size(1000, 2)
    for shape, line in LINE_BYTES.items():
        shop = bench.shop()
        _install_flood(shop, line, total=megabytes * 1_000_000)
        loop, orchestrator = _peaks(shop)
        yield Row(
            f"Peak memory while an agent prints {megabytes} MB {shape}, {place_of(shop)}",
            f"feature loop {loop:.0f} MB, orchestrator {orchestrator:.0f} MB",
            target=f"the loop under {LIMIT_MB} MB",
            met=loop < LIMIT_MB,
        )


def _install_flood(shop: Shop, line: int, total: int) -> None:
    flood = _FLOOD.format(line=line, total=total)
    if isinstance(shop, ContainedShop):
        agent = REPOSITORY / "tests/support/scripted_agent.py"
        image = f"ralph-test:flood-{line}"
        shop.engine.add_programs(image, {"claude": flood.encode() + CLAUDE, agent.name: agent})
        shop.sandbox(image=image)
    else:
        claude = shop.out / "claude"
        claude.write_text(flood + claude.read_text())


def _peaks(shop: Shop) -> tuple[float, float]:
    """Builds a feature, and returns the peak megabytes of its loop and of the orchestrator."""
    shop.configure(gates={"test": "sleep 1"})  # so that the loop is still there to be read after the call
    shop.add(FEATURE)
    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    loop = orchestrator = 0.0
    while run.poll() is None:
        orchestrator = max(orchestrator, _high_water_mark(run.pid))
        for process in descendants(LOOP_MODULE):
            loop = max(loop, _high_water_mark(process.pid))
        time.sleep(0.2)
    shop.finish(run)
    expect(loop, "No feature loop was seen")
    return loop, orchestrator


def _high_water_mark(pid: int) -> float:
    """Reads a process's peak in megabytes. The kernel keeps it, so no peak between two readings is missed."""
    with contextlib.suppress(OSError):
        mark = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        if mark:
            return int(mark[1]) * 1024 / 1e6
    return 0
