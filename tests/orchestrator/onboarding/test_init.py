import re
import subprocess

import pytest
import yaml

from feature_loop.backlog.documents import is_blank
from orchestrator.onboarding.initialise import DOCKERFILE, SKILL

INDEX = "| ID | Status |\n|---|---|\n| FEAT-001-a | Pending |\n"


def test_from_init_to_a_feature_that_would_start(checkout):
    checkout.commit({"Makefile": "test:\n\ttrue\n"})
    assert "ralph init" in checkout.ralph("orchestrator", code=64)

    said = checkout.ralph("init", "--skill")
    subprocess.run(re.search("git add .*", said)[0], shell=True, check=True, capture_output=True)
    assert checkout.git("status", "--porcelain") == ""
    checkout.ralph("new", "Export")
    checkout.commit({"docs/features/FEAT-001-export/spec.md": "Export orders."})

    assert "FEAT-001-export" in checkout.ralph("orchestrator", "--dry-run")
    _, front_matter, body = (checkout.root / SKILL).read_text().split("---\n", 2)
    assert yaml.safe_load(front_matter)["name"] == "ralph"
    assert "$ARGUMENTS" in body
    templates = {path.stem: path.read_text() for path in checkout.root.glob("docs/features/_template/*")}
    assert set(templates) == {"spec", "analysis", "design", "tasks", "status"}
    for text in templates.values():
        assert is_blank(text)
        assert is_blank(text.replace("FEAT-XXX", "FEAT-002"), text)


def test_it_names_the_changelogs_and_the_lock_files(checkout):
    node = {"web/package.json": "{}", "web/package-lock.json": "{}", "docs/history.rst": "", "src/history.py": ""}
    checkout.commit({**node, "pyproject.toml": "[tool.uv]", "uv.lock": "", "CHANGES.md": "", "go.mod": ""})

    merge = checkout.init({}).merge

    assert (merge.union, merge.auto) == (("CHANGES.md", "history.rst"), False)
    npm = "(cd web && npm install --package-lock-only --ignore-scripts)"
    assert merge.regenerate == {"uv.lock": "uv lock", "web/package-lock.json": npm}


def test_a_second_run_adds_only_what_is_missing(checkout):
    checkout.init({"go.mod": ""})
    checkout.commit({"ralph.yaml": "# mine\n", "docs/features/_template/spec.md": "Mine", SKILL: "Mine"})
    before = checkout.contents()
    (checkout.root / "docs/features/_template/tasks.md").unlink()

    said = checkout.ralph("init", "--skill")

    assert checkout.contents() == before
    assert "Wrote  docs/features/_template/tasks.md\n" in said
    assert "git add" not in said


def test_it_takes_the_index_that_is_there_and_points_at_other_specs(checkout):
    files = {"features/INDEX.md": INDEX, "backlog/README.md": "Prose", "specs/001-a/spec.md": ""}

    config = checkout.init({**files, ".kiro/specs/b/requirements.md": ""})

    assert (config.features, config.gates, config.setup) == ("features/INDEX.md", {}, None)
    assert not (checkout.root / "docs").exists()
    assert (checkout.root / "features/_template/spec.md").exists()
    for words in ("ralph new --from specs", "ralph new --from .kiro/specs", "No tests were found"):
        assert words in checkout.said


def test_the_host_can_be_chosen_and_an_index_that_is_empty_or_unusable_is_not_passed_over(checkout):
    checkout.write({"features/INDEX.md": "| ID | Status |\n|---|---|\n", "backlog/index.md": "- One\n"})
    assert "docker, host" in checkout.ralph("init", "--sandbox", "hots", code=64)

    said = checkout.ralph("init", "--sandbox", "host")

    config = yaml.safe_load((checkout.root / "ralph.yaml").read_text())
    assert (config["sandbox"]["kind"], config["features"]) == ("host", "features/INDEX.md")
    assert re.findall("cannot use (.*?md)", said) == ["backlog/index.md"]
    assert "--sandbox changed nothing" in checkout.ralph("init", "--sandbox", "docker")


def test_several_toolchains_get_a_dockerfile_and_odd_names_stay_text(checkout):
    checkout.git("switch", "-qc", "1.0")
    web = "a: #$(b)"
    files = {f"{web}/package.json": '{"scripts":{"test":"t"}}', f"{web}/pnpm-lock.yaml": "", ".nvmrc": "20"}

    config = checkout.init({**files, "go.mod": "go 1.22", "Cargo.toml": ""})

    assert (config.base, config.sandbox.dockerfile, config.sandbox.image) == ("1.0", DOCKERFILE, None)
    assert config.gates[f"{web}-test"] == f"(cd '{web}' && CI=true pnpm run test)"
    assert config.setup.splitlines()[1:] == ["go mod download", "cargo fetch"]
    dockerfile = (checkout.root / DOCKERFILE).read_text()
    assert re.findall("^FROM (.*)", dockerfile, re.M) == ["node:20-bookworm-slim"]
    assert all(tool in dockerfile for tool in ("pnpm@", "--from=golang:1.22", "--from=rust:1", "python3-venv"))


def test_a_lock_file_that_git_ignores_is_not_relied_on(checkout):
    assert (
        checkout.init({"package.json": "{}", "package-lock.json": "", ".gitignore": "*-lock.*"}).setup == "npm install"
    )


@pytest.mark.parametrize(
    ("url", "forge"), [("https://me:SECRET@github.com/a/b.git", "github"), ("https://git.example.com/a/b", "local")]
)
def test_forge_and_base_come_from_the_remote(checkout, url, forge):
    checkout.commit()
    checkout.git("remote", "add", "origin", url)
    checkout.git("update-ref", "refs/remotes/origin/main", "HEAD")
    checkout.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    checkout.git("switch", "-qc", "topic")

    config = checkout.init({})

    assert (config.forge, config.base) == (forge, "main")
    assert "not checked out" in checkout.said
    assert "SECRET" not in checkout.said


@pytest.mark.parametrize("name", ["ralph.yml", "ralph.yaml"])
def test_a_faulty_config_stops_it_before_any_write(checkout, name):
    checkout.write({name: "gate: x"})
    before = checkout.contents()

    assert name in checkout.ralph("init", code=64)
    assert checkout.contents() == before
