"""The hosts that a package manager uses when nothing is configured are learnt from the manager."""

import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from orchestrator.onboarding.registries import find_registries
from orchestrator.onboarding.stacks import Part
from orchestrator.onboarding.stacks.base import Folder, Recipe


@pytest.fixture
def find(tmp_path):
    return lambda language, manager: find_registries([Part(Folder(tmp_path, "", (), ()), Recipe(language, manager))])


def test_python_gets_pips_index_and_the_host_of_its_files(find):
    usage = subprocess.check_output([sys.executable, "-m", "pip", "install", "--help"], text=True)
    index = re.search(r"\(default\s+https://([\w.]+)/simple", usage)[1]

    found = find("Python", "uv")

    assert found.hosts[0] == index
    assert len(found.hosts) == 2
    assert not found.notes


@pytest.mark.skipif(not shutil.which("npm", path=os.defpath), reason="npm is not installed")
def test_npms_default_is_found_behind_the_users_mirror(find, private_home, monkeypatch):
    default = urlsplit(subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip()).hostname
    (private_home / ".npmrc").write_text("registry=https://file.example.com")
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "https://variable.example.com")

    assert find("Node", "pnpm").hosts == [default, "variable.example.com", "file.example.com"]


def test_go_is_asked_away_from_the_project_and_the_users_settings(find, tmp_path, monkeypatch):
    go = tmp_path / "go"
    go.write_text(
        '#!/bin/sh\n[ "$GOENV $GOTOOLCHAIN $GOPROXY" = "off local " ] && [ ! -e go ] || exit 1\n'
        "echo https://proxy.example.com,direct; echo sums.example.com\n"
    )
    go.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GOPROXY", "off")

    assert find("Go", "go").hosts == ["proxy.example.com", "sums.example.com"]


def test_cargos_registries_are_read_from_its_cache(find, private_home):
    index = private_home / ".cargo/registry/index/the-index.example.com-6f17d22bba15001f"
    index.mkdir(parents=True)
    (index / "config.json").write_text(json.dumps({"dl": "https://files.example.com/{crate}"}))

    assert find("Rust", "cargo").hosts[:2] == ["the-index.example.com", "files.example.com"]


@pytest.mark.parametrize(("language", "manager"), [("Node", "yarn"), ("Go", "go"), ("Rust", "cargo")])
def test_a_manager_that_cannot_say_gets_a_note(find, tmp_path, monkeypatch, language, manager):
    monkeypatch.setenv("PATH", str(tmp_path))

    (note,) = find(language, manager).notes

    assert f"default registry of {manager} could not be found" in note
