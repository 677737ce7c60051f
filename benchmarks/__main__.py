"""Runs ralph beside ralphy with one scripted agent, and prints a table. See docs/reference/performance.md."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pytest

from benchmarks import table
from benchmarks.contenders import install_ralphy
from benchmarks.measures import calls, commands, crowd, footprint, landing, mistakes, pods, races
from benchmarks.rig import shops
from benchmarks.table import Bench, Row


class Measure(NamedTuple):
    take: Callable[[Bench], Iterable[Row]]
    with_ralphy: bool = False
    sandbox: str = "host"


MEASURES = {
    "uneven": Measure(races.uneven, with_ralphy=True),
    "even": Measure(races.even, with_ralphy=True),
    "short": Measure(races.short, with_ralphy=True),
    "gap": Measure(calls.gap),
    "container": Measure(calls.container_gap, sandbox="docker"),
    "large": Measure(calls.large_repository_gap),
    "calls": Measure(calls.count),
    "startup": Measure(commands.startup, with_ralphy=True),
    "memory": Measure(footprint.memory, with_ralphy=True),
    "idle": Measure(footprint.idle),
    "scale": Measure(crowd.scale),
    "crowd": Measure(crowd.at_once),
    "pods": Measure(pods.pods),
    "queue": Measure(landing.queue),
    "false-done": Measure(mistakes.false_done, with_ralphy=True),
    "clash": Measure(mistakes.clash, with_ralphy=True),
    "conflict": Measure(mistakes.conflict, with_ralphy=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all, unless some are named: {', '.join(MEASURES)}")
    parser.add_argument("--quick", action="store_true", help="once each at a small size, to see that they run")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MEASURES]:
        parser.error(f"no measure is named {', '.join(unknown)}. Choose from: {', '.join(MEASURES)}")
    chosen = {name: MEASURES[name] for name in args.names or MEASURES}
    if with_ralphy := any(measure.with_ralphy for measure in chosen.values()):
        install_ralphy()  # npm needs the user's environment, which the rig then replaces

    machine, rows, failed = table.machine(), [], False
    with shops("host"):
        versions = table.versions(with_ralphy)
    for name, measure in chosen.items():
        began = time.monotonic()
        try:
            with shops(measure.sandbox) as new_shop:
                rows += list(measure.take(Bench(new_shop, args.quick)))
        except pytest.skip.Exception as reason:  # from the private engine or cluster
            rows.append(Row(f"`{name}`", f"not run: {reason}"))
        except Exception:
            traceback.print_exc()
            rows.append(Row(f"`{name}`", "no figure: a run failed", met=False))
            failed = True
        print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)

    print(table.markdown(rows, judged=not args.quick), f"{machine}\n{versions}", sep="\n\n")
    if args.quick:
        print("\nThese are small sizes, run once, so no target is judged.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
