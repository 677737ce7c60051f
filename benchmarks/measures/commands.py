"""The commands that a person waits for."""

from collections.abc import Iterator
from statistics import median

from benchmarks.contenders import Ralph, Ralphy, backlog
from benchmarks.table import Bench, Row, milliseconds


def startup(bench: Bench) -> Iterator[Row]:
    work = backlog([""] * bench.size(12, 2))
    ralph, ralphy = Ralph(bench.shop(), work, cap=4), Ralphy(bench.shop(), work)
    ralph.run()

    def one_of_each() -> tuple[float, float, float]:
        return (
            ralph.time_command("--help", says="orchestrator"),
            ralph.time_command("status", says=max(work)),
            ralphy.time_command("--help", says="--parallel"),
        )

    one_of_each()  # fills the caches
    usage, status, theirs = map(median, zip(*(one_of_each() for _ in bench.repeats(15)), strict=True))
    for title, ours in {"`ralph --help`": usage, f"`ralph status` with {len(work)} features": status}.items():
        yield Row(title, milliseconds(ours), milliseconds(theirs), "no slower than `ralphy --help`", ours <= theirs)
