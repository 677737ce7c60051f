"""Peak memory while an agent prints a gigabyte. Linux only.

python -m benchmarks.memory --sandbox host
"""

import argparse
import contextlib
import re
import sys
import time
from pathlib import Path

from benchmarks.rig import SANDBOXES, descendants, shops
from tests.feature_loop.sandboxes.docker.conftest import CLAUDE, ContainedShop
from tests.support import shop as support
from tests.support.shop import Shop

FEATURE = "FEAT-001-a"
LIMIT_MB = 100
SHAPES = {"1 kB stream lines": 1000, "20 MB stream lines": 20_000_000, "no newline": 0}
# Goes before the scripted agent, which would hold a script's output in its own memory.
_FLOOD = """#!/bin/sh
[ "$RALPH_STEP" != implement ] || python3 -c '
import json, sys
event = dict(type="assistant", message=dict(content=[dict(type="text", text="word " * ({line} // 5))]))
piece = (json.dumps(event) + "\\n").encode() if {line} else b"word " * 200_000
for _ in range(-(-{total} // len(piece))):
    sys.stdout.buffer.write(piece)
' || exit
"""


def peaks(shop: Shop, line: int, total: int) -> dict[str, float]:
    """Megabytes, of the feature loop and of the orchestrator."""
    flood = _FLOOD.format(line=line, total=total)
    if isinstance(shop, ContainedShop):
        agent, image = Path(support.__file__).with_name("scripted_agent.py"), f"ralph-test:flood-{line}"
        shop.engine.add_programs(image, {"claude": flood.encode() + CLAUDE, agent.name: agent})
        shop.sandbox(image=image)
    else:
        (shop.out / "claude").write_text(flood + (shop.out / "claude").read_text())
    shop.configure(gates={"test": "sleep 1"})  # so that the loop is still there to be read after the call
    shop.add(FEATURE)
    run, found = shop.start("orchestrator", "--auto-merge", "--no-wait"), {"loop": 0.0, "orchestrator": 0.0}
    while run.poll() is None:
        for name, pid in [("orchestrator", run.pid), *(("loop", loop.pid) for loop in descendants("feature_loop"))]:
            found[name] = max(found[name], _high_water_mark(pid))
        time.sleep(0.2)
    shop.finish(run)
    return found


def _high_water_mark(pid: int) -> float:
    """The kernel keeps it, so no peak between two readings is missed."""
    with contextlib.suppress(OSError):
        if mark := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(mark[1]) * 1024 / 1e6
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sandbox", choices=SANDBOXES, default="host")
    parser.add_argument("--megabytes", type=int, default=1000)
    args, worst = parser.parse_args(), 0.0
    with shops(args.sandbox) as new_shop:
        for shape, line in SHAPES.items():
            began, found = time.monotonic(), peaks(new_shop(), line, args.megabytes * 1_000_000)
            figures = ", ".join(f"{name} {size:.0f} MB" for name, size in found.items())
            print(f"{shape}: {figures}, in {time.monotonic() - began:.0f} s", flush=True)
            worst = max(worst, found["loop"])
    sys.exit(not 0 < worst < LIMIT_MB)


if __name__ == "__main__":
    main()
