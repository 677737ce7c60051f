"""Measures ralph with a scripted agent, and prints a Markdown table. See docs/reference/performance.md."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pytest

from benchmarks import table
from benchmarks.contenders import install_ralphy
from benchmarks.measures import (
    calls,
    changelog,
    crowd,
    flood,
    footprint,
    keys,
    landing,
    mistakes,
    overhead,
    pods,
    races,
    services,
    stack,
    stopping,
)
from benchmarks.rig import FORGES, shops
from benchmarks.table import Bench, Row


class Measure(NamedTuple):
    take: Callable[[Bench], Iterable[Row]]
    with_ralphy: bool = False
    sandbox: str = "host"


MEASURES = {
    "processor": Measure(overhead.processor_time),
    "gap": Measure(calls.gap),
    "container-gap": Measure(calls.container_gap, sandbox="docker"),
    "key-proxy": Measure(keys.first_byte, sandbox="docker"),
    "writes": Measure(overhead.state_writes),
    "uneven": Measure(races.uneven, with_ralphy=True),
    "even": Measure(races.even, with_ralphy=True),
    "memory": Measure(footprint.memory),
    "idle": Measure(footprint.idle),
    "changelog": Measure(changelog.six),
    "changelog-50": Measure(changelog.fifty),
    "stack": Measure(stack.twenty),
    "crowd": Measure(crowd.at_once),
    "queue": Measure(landing.queue),
    "false-done": Measure(mistakes.false_done, with_ralphy=True),
    "clash": Measure(mistakes.clash, with_ralphy=True),
    "conflict": Measure(mistakes.conflict, with_ralphy=True),
    "flood": Measure(flood.peak_memory),
    "container-flood": Measure(flood.peak_memory, sandbox="docker"),
    "stop": Measure(stopping.time_to_stop),
    "container-stop": Measure(stopping.time_to_stop, sandbox="docker"),
    "services": Measure(services.added_time, sandbox="docker"),
    "pods": Measure(pods.pods),
    "scale": Measure(crowd.scale),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all, unless some are named: {', '.join(MEASURES)}")
    parser.add_argument("--quick", action="store_true", help="once each at a small size, to see that they run")
    parser.add_argument("--forge", choices=FORGES, default="local", help="for `stack`; GitHub is a scripted server")
    args = parser.parse_args()
    if args.forge != "local" and args.names != ["stack"]:
        parser.error("--forge is for `stack` alone")
    unknown = [name for name in args.names if name not in MEASURES]
    if unknown:
        parser.error(f"no measure is named {', '.join(unknown)}. Choose from: {', '.join(MEASURES)}")
    return args


def main() -> int:
    """Returns 1 if a run failed. A missed target is only shown."""
    args = parse_arguments()
    chosen = {name: MEASURES[name] for name in args.names or MEASURES}
    with_ralphy = any(measure.with_ralphy for measure in chosen.values())
    if with_ralphy:
        install_ralphy()  # npm needs the user's environment, which the rig then replaces

    machine = table.machine()
    with shops("host"):
        versions = table.versions(with_ralphy)
    rows: list[Row] = []
    exit_code = 0
    for name, measure in chosen.items():
        began = time.monotonic()
        try:
            with shops(measure.sandbox, forge=args.forge) as new_shop:
                rows += list(measure.take(Bench(new_shop, args.quick)))
        except pytest.skip.Exception as reason:  # a program that the measure needs is missing
            rows.append(Row(f"`{name}`", f"not run: {reason}"))
        except Exception:
            traceback.print_exc()
            rows.append(Row(f"`{name}`", "no figure: a run failed", met=False))
            exit_code = 1
        print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)

    print(table.markdown(rows, judged=not args.quick))
    print(f"\n{machine}\n{versions}")
    if args.quick:
        print("\nThese are small sizes, run once, so no target is judged.")
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
