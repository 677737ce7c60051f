"""ralph as users get it: installed outside the checkout. Dependencies are borrowed, so nothing is downloaded."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.files import CHECKOUT
from tests.support.shop import PATIENCE_SECONDS

FOLDERS = ("orchestrator", "feature_loop", "templates")


def run(*argv, cwd, **env):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """The working tree, committed or not, in a place that can be deleted."""
    copy = tmp_path / "source"
    for name in FOLDERS:
        shutil.copytree(CHECKOUT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def build(source, target):
    run(sys.executable, "-m", "hatchling", "build", "--target", target, cwd=source)
    (artifact,) = (source / "dist").iterdir()
    return artifact


def wheel(source):
    return str(build(source, "wheel"))


def git_url(source):
    for command in (["init"], ["add", "--all"], ["commit", "--message", "Release"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


def new_environment(folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    # Python reads no .pth file in a folder added this way, so the checkout's editable install stays out.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    return packages


@pytest.mark.parametrize("publish", [wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_the_demo_passes_once_installed(publish, source, tmp_path):
    environment = tmp_path / "new environment"
    packages, python = new_environment(environment), environment / "bin" / "python"
    offline = ("--no-index", "--no-deps", "--no-build-isolation")
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, publish(source), cwd=tmp_path)
    shutil.rmtree(source)

    path = os.environ["PATH"].partition(os.pathsep)[2]  # without the checkout's own ralph
    output = run(environment / "bin" / "ralph", "demo", "--json", cwd=tmp_path, PATH=path, TMPDIR=str(tmp_path))

    assert len(json.loads(output.splitlines()[-1])["completed"]) == 4
    (config,) = tmp_path.glob("ralph-demo-*/tally/ralph.yaml")
    assert str(packages / "orchestrator") in " ".join(config.read_text().split())
    loop = run(python, "-c", "import feature_loop; print(feature_loop.__file__)", cwd=tmp_path)
    assert Path(loop.strip()).is_relative_to(packages)


def test_a_wheel_built_from_the_sdist_holds_every_file(source, tmp_path):
    with tarfile.open(build(source, "sdist")) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    with zipfile.ZipFile(build(unpacked, "wheel")) as archive:
        shipped = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}

    files = (file for name in FOLDERS for file in (source / name).rglob("*") if file.is_file())
    expected = {str(file.relative_to(source)): file.read_bytes() for file in files}
    expected = {f"feature_loop/{name}" if name.startswith("templates/") else name: v for name, v in expected.items()}
    assert {"feature_loop/templates/prompts/plan.md", "feature_loop/sandboxes/checkout.sh"} <= shipped.keys()
    assert shipped == expected
