"""Shops whose `ralph` uses the docker sandbox, with the scripted agent inside."""

import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import feature_loop
from tests.support.contained_shop import ContainedShop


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
