"""What ends a gate's pass, and how long the agent may wait for a gate."""

import msgspec
import pytest

from feature_loop.agents.base import Request
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.checks.gates import command_seconds
from feature_loop.checks.passes import code_key, gate_keys
from feature_loop.config import Config
from feature_loop.project.project import Project

WEB = {"run": "make e2e", "paths": ["web/**", "*.md"]}


def project_of(shop, gate=WEB, **settings):
    return Project(str(shop.root), msgspec.convert({"gates": {"e2e": gate}, **settings}, Config), "main")


def key(shop, gate=WEB, **settings):
    return gate_keys(project_of(shop, gate, **settings), shop.git("rev-parse", "HEAD"))["e2e"]


def test_a_pass_lasts_until_a_file_in_its_paths_changes_in_any_way(shop):
    shop.commit({"web/a": "a", "web/b": "b", "web/c": "c", "README.md": "hello"})
    seen = [key(shop)]
    shop.commit({"app.txt": "other", "webs/a": "a", "docs/features/FEAT-001/spec.md": "a document"})
    assert key(shop) == seen[0]

    for change in (["rm", "web/a"], ["mv", "web/b", "web/d"], ["mv", "web/d", "d"], ["add", "--chmod=+x", "web/c"]):
        shop.git(*change)
        shop.git("commit", "-qm", "Change")
        assert key(shop) not in seen, change
        seen.append(key(shop))


def test_a_pass_depends_on_its_command_and_surroundings_and_not_on_other_gates(shop):
    shop.commit({"web/a": "a", "README.md": "hello"})
    services = {"db": {"image": "postgres:16"}}
    shop.write({".env": "A=1"})
    keys = [key(shop), key(shop, WEB | {"run": "true"}), key(shop, setup="make"), key(shop, services=services)]
    keys += [key(shop, env={"MODE": "fast"}), key(shop, env={"MODE": "full"})]
    keys += [key(shop, sandbox={"image": "other"}), key(shop, copy=[".env"])]
    shop.write({".env": "A=2"})
    keys.append(key(shop, copy=[".env"]))

    assert len(set(keys)) == len(keys)
    assert key(shop, gates={"lint": "true", "e2e": WEB}) == keys[0]
    tip = shop.git("rev-parse", "HEAD")
    for other in ({"services": services}, {"env": {"MODE": "fast"}}):
        assert code_key(project_of(shop), tip) != code_key(project_of(shop, **other), tip)


def test_a_glob_that_matches_nothing_stands_for_every_file(shop):
    shop.commit({"README.md": "hello"})
    before = key(shop)
    shop.commit({"app.txt": "other"})

    assert key(shop) != before


@pytest.mark.parametrize(
    ("known", "mending", "default", "most"),
    [
        ({"test": 30, "e2e": 800}, [], None, None),
        ({"test": 200, "e2e": 800}, [], "400000", None),
        ({"test": 200, "e2e": 800}, ["e2e"], "1600000", "1600000"),
        ({"test": 1500}, [], "1800000", "1800000"),  # the call's own limit
    ],
)
def test_claudes_command_timeout_fits_the_gates_that_it_is_told_of(monkeypatch, known, mending, default, most):
    monkeypatch.delenv("BASH_DEFAULT_TIMEOUT_MS", raising=False)
    monkeypatch.delenv("BASH_MAX_TIMEOUT_MS", raising=False)
    config = msgspec.convert({"gates": {"test": "make", "e2e": {"run": "make e2e", "when": "landing"}}}, Config)

    env = ClaudeAgent().invocation(Request(command_seconds=command_seconds(config, known, mending))).env

    assert (env.get("BASH_DEFAULT_TIMEOUT_MS"), env.get("BASH_MAX_TIMEOUT_MS")) == (default, most)
