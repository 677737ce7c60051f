"""Shops whose `ralph` uses the docker sandbox, with the scripted agent inside."""

import json
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import feature_loop
from feature_loop.sandboxes.docker.engine import OWNER
from tests.support import shop as shops
from tests.support.shop import Shop, until

IMAGE = "ralph-test:scripted"
# The container sees none of the test's files, so the scripts arrive in a variable.
CLAUDE = b"""#!/bin/sh
[ "$1" != --version ] || exit 0
mkdir -p "$HOME/out" && printf %s "$SCRIPTS" >"$HOME/out/scripts.json"
exec python3 -S /usr/local/bin/scripted_agent.py "$HOME/out" "$@"
"""
# Waits until the test calls `release`. Its files are ignored, so they are nobody's work.
HOLD = b"""#!/bin/sh
touch held.flag
until [ -e go.flag ]; do sleep 0.05; done
rm held.flag go.flag
"""


class ContainedShop(Shop):
    def __init__(self, parent, engine):
        super().__init__(parent)
        self.engine = engine
        if not engine.client.images.list(IMAGE):
            agent = Path(shops.__file__).with_name("scripted_agent.py")
            engine.add_programs(IMAGE, {"claude": CLAUDE, "hold": HOLD, agent.name: agent})
        self.env |= {"DOCKER_HOST": engine.url, "ANTHROPIC_API_KEY": "dummy-key", "SCRIPTS": "{}"}
        self.commit({".gitignore": "*.flag\n"})
        self.configure(sandbox={"image": IMAGE}, agent={"env": ["SCRIPTS"]})

    def sandbox(self, **keys):
        self.configure(sandbox=self.config["sandbox"] | keys)

    def script(self, feature, **steps):
        super().script(feature, **steps)
        self.env["SCRIPTS"] = json.dumps(self._scripts)

    def begin(self):
        return self.start("orchestrator", "--auto-merge", "--no-wait")

    def wait_for_hold(self, feature, run):
        self.wait_for(feature, "held.flag", run)

    def wait_for(self, feature, name, run):
        flag = self.worktree(feature) / name
        until(lambda: flag.exists() or run.poll() is not None)
        assert flag.exists(), run.communicate()[0]

    def release(self, feature):
        (self.worktree(feature) / "go.flag").touch()

    def leftovers(self):
        """Every container and volume on the engine that some process answers for."""
        api, owned = self.engine.client.api, {"label": OWNER}
        containers = [container["Names"][0][1:] for container in api.containers(all=True, filters=owned)]
        return sorted([*containers, *(volume["Name"] for volume in api.volumes(filters=owned)["Volumes"] or ())])


@pytest.fixture
def open_shop(tmp_path):
    opened = []

    def make(engine, parent=tmp_path):
        opened.append(ContainedShop(parent, engine))
        return opened[-1]

    yield make
    for shop in opened:
        shop.close()


@pytest.fixture
def contained(open_shop, engine):
    return open_shop(engine)


@pytest.fixture
def open_folder():
    """Unlike tmp_path, another user can reach it."""
    with tempfile.TemporaryDirectory(prefix="ralph-user-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def ralph_as(uid, group, folder):
    """Writes a `ralph` that runs as this user. Python and the code may be in root's home, so it mounts them here."""
    needed = {
        "python": sys.base_prefix,
        "libraries": sysconfig.get_path("purelib"),
        "source": Path(feature_loop.__file__).parent.parent,
    }
    for name in needed:
        (folder / name).mkdir(parents=True)
    python = folder / "python" / Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve())
    shutil.copy(shutil.which("ralph"), folder / "main.py")
    mounts = "".join(f"mount --bind -o ro {shlex.quote(str(path))} {folder / name}\n" for name, path in needed.items())
    (folder / "inner").write_text(
        f"{mounts}export PYTHONPATH={folder}/source:{folder}/libraries LD_LIBRARY_PATH={folder}/python/lib\n"
        f'exec setpriv --reuid {uid} --regid {uid} --groups {group} {python} {folder}/main.py "$@"\n'
    )
    (folder / "ralph").write_text(f'#!/bin/sh\nexec unshare --mount sh -e {folder}/inner "$@"\n')
    (folder / "ralph").chmod(0o755)


def become_ordinary_user(shop, folder):
    """Gives the shop's parent to uid 1234, as whom its `ralph` then runs."""
    home = shop.root.parent
    shutil.copy(Path.home() / ".gitconfig", home)
    for path in [home, *home.rglob("*")]:
        os.lchown(path, 1234, 1234)
    ralph_as(1234, Path(shop.engine.url.removeprefix("unix://")).stat().st_gid, folder / "bin")
    shop.env |= {"HOME": str(home), "PATH": f"{folder / 'bin'}:{shop.env['PATH']}"}


def owners(root):
    paths = (path for path in [root, *root.rglob("*")] if not {".git", ".ralph"} & set(path.relative_to(root).parts))
    return {str(p.relative_to(root)): (p.lstat().st_uid, p.lstat().st_gid, p.lstat().st_mode) for p in paths}
