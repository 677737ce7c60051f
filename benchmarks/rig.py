"""Sets up projects in an environment with no credentials, and observes their runs from outside."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.hosted import HostedShop
from tests.support.contained_shop import ContainedShop
from tests.support.engine import _running_engine
from tests.support.shop import Shop

SANDBOXES = ("host", "docker")
FORGES = {"local": Shop, "github": HostedShop}
STATE_FILE = "feature-loop-state.json"
LOOP_MODULE = "feature_loop"  # a feature loop is `python -P -m feature_loop`


@contextlib.contextmanager
def shops(sandbox: str, name: str = "shop", forge: str = "local") -> Iterator[Callable[[], Shop]]:
    """Yields a function that makes a new project for that sandbox, and on the host for that forge.

    It replaces this process's environment for good. After an error the files stay, to be looked at.
    """
    folder = Path(tempfile.mkdtemp(prefix="ralph-bench-"))
    (folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
    path = [str(Path(sys.executable).parent), str(Path(str(shutil.which("git"))).parent), "/usr/bin", "/bin"]
    os.environ.clear()
    os.environ.update(PATH=os.pathsep.join(path), HOME=str(folder), LANG="C.UTF-8", GIT_CONFIG_NOSYSTEM="1")
    os.environ["DOCKER_HOST"] = f"unix://{folder}/no-engine.sock"  # never the machine's own
    os.environ["KUBECONFIG"] = str(folder / "no-cluster.yaml")
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(_running_engine()) if sandbox == "docker" else None

        def make() -> Shop:
            parent = Path(tempfile.mkdtemp(dir=folder))
            shop = ContainedShop(parent, engine) if engine else FORGES[forge](parent, name)
            stack.callback(shop.close)
            return shop

        yield make
    shutil.rmtree(folder)


def place_of(shop: Shop) -> str:
    return "in containers" if isinstance(shop, ContainedShop) else "on the host"


def read_state(shop: Shop) -> dict[str, Any]:
    """Reads the state file as plain JSON. Unlike `ralph status`, that takes no time from the run."""
    file = shop.root / STATE_FILE
    if not file.exists():
        return {"features": {}, "completed": [], "failed": []}
    return json.loads(file.read_text())


def pss_megabytes(process: psutil.Process) -> float:
    return process.memory_full_info().pss / 1e6


def descendants(word: str) -> list[psutil.Process]:
    """Finds this process's descendants with an argument that ends in the word, in the private engine too.

    psutil compares the start time before it sends a signal, so a pid that was given out again is safe.
    """
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(argument.endswith(word) for argument in process.cmdline()):
                found.append(process)
    # A child that has forked and not yet started its program still looks like its parent.
    return [process for process in found if _parent(process) not in found]


def _parent(process: psutil.Process) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        return process.parent()
    return None
