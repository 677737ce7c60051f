import json
import re

import pytest

from feature_loop.config import Config
from feature_loop.git.repo import Repo
from orchestrator.onboarding.formatters import formatter_warnings
from tests.support.github.fixture import hub  # noqa: F401

INDEX, HEADER = "docs/features/_index.md", "| ID | Status |\n|---|---|\n"
BACKLOG = {INDEX: HEADER + "| FEAT-001-a | Pending |\n", "docs/features/FEAT-001-a/spec.md": "Do it."}
HOST = "sandbox: {kind: host}\nagent: {name: command, command: [touch, called]}\n"


def named(level, said):
    return re.findall(rf"^{level} +(\S+)", said, re.M)


def test_a_sound_project_passes_and_warnings_do_not_fail_it(checkout):
    chosen = "verify:\nreview: {enabled: false}\nstack: false\n"
    checkout.commit({**BACKLOG, "ralph.yaml": HOST + chosen + "gates: {test: 'cd . && A=1 true'}"})
    assert "\nReady. " in checkout.ralph("doctor")

    config = HOST + chosen + "gates: {style: mdformat --check .}"
    checkout.write({"ralph.yaml": config, "docs/features/FEAT-001-a/spec.md": "More", "feature-loop-state.json": "{"})
    before = checkout.contents()

    assert named("warn", checkout.ralph("doctor")) == ["uncommitted", "gates", "tools", "state"]
    assert checkout.contents() == before


def test_the_keys_that_an_older_file_lacks_are_named_with_lines_that_can_be_pasted(checkout):
    checkout.commit({**BACKLOG, "ralph.yaml": HOST, "go.mod": ""})
    assert checkout.ralph("orchestrator", "--no-wait", code=1).count("has no `verify` or `review.enabled`") == 1

    lines = re.findall(r"^warn +ralph.yaml .* Add: (.*)", checkout.ralph("doctor", "--quick"), re.M)
    config = checkout.init({"ralph.yaml": HOST + "\n".join(lines)})

    assert (config.verify.tests, config.review.enabled) == ("go test -v {files}", True)
    assert "ralph.yaml" not in named("warn", checkout.ralph("doctor", "--quick"))


def test_every_failure_is_reported_on_a_line_of_its_own(checkout):
    config = "merge: {auto: true}\ncopy: [.env]\nnotify: [SECRET]\nsandbox: {allow_hosts: ['a b']}"
    rows = HEADER + "| FEAT-001-a | Pending |\n| FEAT-002-b | Pending |\n"
    checkout.commit({INDEX: rows, "ralph.yaml": config, "feature-loop-state.json": '{"schema_version": 99}'})

    said = checkout.ralph("doctor", code=64)

    failed = ["backlog", "backlog", "gates", "credentials", "engine", "hosts", "worktrees", "notify", "state"]
    assert (named("FAIL", said), named("skip", said)) == (failed, ["image", "version", "runs", "rehearsal"])
    assert all(re.match("ok|warn|FAIL|skip", line) for line in said.splitlines()[:-2])
    assert "SECRET" not in said
    assert "npm install" in checkout.ralph("doctor", "--sandbox", "host", code=64)


def test_it_goes_on_without_a_config_or_a_repository(checkout, monkeypatch):
    checkout.commit({"ralph.yaml": "gate: x"})
    assert named("FAIL", checkout.ralph("doctor", code=64)) == ["ralph.yaml", "credentials", "engine"]

    monkeypatch.setenv("PATH", str(checkout.root))
    said = checkout.ralph("doctor", "--sandbox", "host", code=64)
    assert named("FAIL", said) == ["git", "agent"]
    assert "git is not installed" in said


@pytest.mark.github
def test_it_asks_github_and_fetches_nothing(shop, hub):  # noqa: F811
    shop.configure(forge="github")
    refs = shop.git("for-each-ref")
    hub.bare.git("update-ref", "refs/heads/other", "main")

    assert "may push to github.com/acme/shop" in shop.ralph("doctor")
    assert shop.git("for-each-ref") == refs


def test_which_gates_cover_the_features_folder(checkout):
    scripts = {"lint": "eslint . && npm run style", "style": "prettier --check .", "loop": "npm run loop"}
    makefile = "check: style\nstyle:\n\t@mdformat --check docs\nother:\n\ttrue\n"
    checkout.write({**BACKLOG, "package.json": json.dumps({"scripts": scripts}), "Makefile": makefile})
    covering = ["npm run lint", "make check", "npx prettier@3 -c '**/*.{js,md}'", "dprint check"]
    harmless = ["npm run loop", "make other", "prettier -c src '*.md'", "prettier -c '**/*.js'", "deno test"]
    harmless += ["cd web && prettier -c .", "markdownlint . --ignore docs/features", "ruff check ."]
    config = Config(gates={command: command for command in covering + harmless})

    def warned():
        return [text.split("`")[1] for text in formatter_warnings(Repo(checkout.root), config)]

    assert warned() == covering
    checkout.write({".prettierignore": "docs/\n"})
    assert warned() == ["make check", "dprint check"]
