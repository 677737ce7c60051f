"""A team's monorepo, from `ralph init` to a push. All is real but the model, which is scripted."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from feature_loop.config import load_config
from feature_loop.sandboxes.docker.engine import REPOSITORY
from feature_loop.sandboxes.key_proxy import DUMMY
from tests.scenarios.monorepo import servers as team_servers
from tests.scenarios.monorepo.sample import BADGE, COUPON, FEATURES, FILES, NOTE
from tests.scenarios.monorepo.servers import INDEX, KEY, MODEL
from tests.support import shop as shops
from tests.support.files import CHECKOUT
from tests.support.service_images import POSTGRES_IMAGE
from tests.support.shop import Shop, until
from tests.support.signing import strict_remote, unsigned
from tests.support.toolchains import REAL_ENVIRONMENT

pytestmark = [pytest.mark.docker, pytest.mark.real_agent]

IMAGE = "ralph-test:monorepo"


@pytest.fixture
def uv():
    found = REAL_ENVIRONMENT.get("UV") or shutil.which(
        "uv", path=f"{CHECKOUT}/.tools/uv/bin:{REAL_ENVIRONMENT['PATH']}"
    )
    return Path(found or pytest.skip("uv is not installed"))


@pytest.fixture
def image(engine, claude_image, toolchain, uv):
    """Stands in for the bundled image, with this machine's Node, npm and uv."""
    toolchain("node")
    npm = Path(shutil.which("npm")).resolve().parents[1]
    programs = {f"npm-package/{file.relative_to(npm)}": file for file in npm.rglob("*") if file.is_file()}
    programs["npm"] = b'#!/bin/sh\nexec node /usr/local/bin/npm-package/bin/npm-cli.js "$@"\n'
    engine.add_programs(IMAGE, {**programs, "node": Path(shutil.which("node")), "uv": uv}, base=claude_image)
    return IMAGE


@pytest.fixture
def servers(engine, tmp_path_factory):
    with team_servers.running(engine, tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def team(tmp_path, engine, servers, image, uv, keys, monkeypatch):
    """The repository before it has met ralph, and a shell with the company's settings."""
    monkeypatch.setattr(shops, "PATIENCE_SECONDS", 600)
    keys.use_ssh()
    shop = Shop(tmp_path)
    shutil.rmtree(shop.root)
    shop.root.mkdir()
    shop.env = {**os.environ, "DOCKER_HOST": engine.url, "UV_DEFAULT_INDEX": INDEX, "NPM_CONFIG_REGISTRY": INDEX}
    shop.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": MODEL}
    shop.write(FILES)
    assert engine.popen([uv, "lock", "--python", sys.executable], cwd=shop.root / "api", env=shop.env).wait() == 0
    shop.git("init", "-q")
    shop.git("add", "-A")
    shop.git("commit", "-qm", "Open the shop")
    yield shop
    shop.close()


def set_up_ralph(team, image):
    """Do as `ralph init` says. The engine can pull nothing, so the names of the images are changed."""
    said = team.ralph("init")
    settings = team.root / "ralph.yaml"
    text = settings.read_text().replace("postgres:16", POSTGRES_IMAGE)
    settings.write_text(text.replace("\nsandbox:\n", f"\nsandbox:\n  image: {image}\n"))
    subprocess.run(re.search("git add .*", said)[0], shell=True, cwd=team.root, check=True)
    for feature in FEATURES.values():
        team.ralph("new", feature.title)
        spec = f"# {feature.title}\n\n## Acceptance Criteria\n\n- {feature.criterion}\n"
        team.write({f"docs/features/{feature.id}/spec.md": spec})
    team.git("add", "docs/features")
    team.git("commit", "-qm", "Ask for three features")


def on_the_engine(engine):
    api = engine.client.api
    containers = {each["Names"][0] for each in api.containers(all=True)}
    return containers | {each["Name"] for each in api.volumes()["Volumes"] or ()}


def test_three_features_go_from_init_to_a_signed_push(team, image, servers, engine, service_images):
    def calls():
        return [request for request in servers.heard() if request["done"]]

    remote, at_first = strict_remote(team), on_the_engine(engine)
    set_up_ralph(team, image)
    config = load_config(team.root)
    assert config.sandbox.hide_key and config.verify and config.review.enabled and config.stack
    assert (list(config.services), list(config.landing_gates)) == (["db"], ["api-docs"])
    said = team.ralph("doctor")
    for good_news in ("Hidden from the agent: ANTHROPIC_API_KEY", "ok    signing", "`db` started", "\nReady. "):
        assert good_news in said

    # The evening. The model keeps the three builders waiting, so that all their containers are there at once.
    run = team.start("orchestrator", "--no-wait")
    until(lambda: len(calls()) == len(FEATURES) or run.poll() is not None)
    containers = engine.client.containers.list(filters={"label": REPOSITORY})
    holders = [each.name.rpartition("-")[2] for each in containers if KEY in json.dumps(each.attrs)]
    servers.let_the_builders_finish()
    team.finish(run, code=2)
    assert holders == ["keys"] * len(FEATURES)
    assert f"ralph approve {NOTE.id}" in team.ralph("status")

    # The morning. Each migration has passed alone, and together they are two heads.
    team.ralph("approve", NOTE.id, BADGE.id, COUPON.id)
    said = team.ralph("orchestrator", "--no-wait", code=2)
    assert team.landed() == [NOTE.id, BADGE.id]
    assert re.search(rf"{COUPON.id} +Kept off main\..* Setup exited with 255\. FAILED: Multiple head revisions", said)
    assert '+down_revision = "note"' in team.ralph("show", COUPON.id).partition("Since your last look")[2]
    team.ralph("approve", COUPON.id)
    team.ralph("orchestrator", "--no-wait")
    assert team.landed() == [NOTE.id, BADGE.id, COUPON.id]
    assert 'down_revision = "note"' in (team.root / "api/migrations/versions/coupon.py").read_text()
    assert team.git("status", "--porcelain") == ""

    steps = {feature: [call["step"] for call in calls() if call["feature"] == feature] for feature in FEATURES}
    built = ["interview", "review"]
    assert steps == {NOTE.id: built, BADGE.id: built, COUPON.id: [*built, "fix", "review"]}
    assert [call["result"] for call in calls() if "worked" not in call["result"]] == []
    assert "Multiple head revisions" in next(call["conversation"] for call in calls() if call["step"] == "fix")

    assert {request["key"] for request in servers.heard()} == {KEY}
    assert all(f"key={DUMMY}" in call["result"] and "leak=" not in call["result"] for call in calls())
    assert sum("dummy=/proc/" in call["result"] for call in calls()) == len(FEATURES)  # so the search can find one

    # Each `setup` met an empty server of its own, but for the one that ran again in the worktree, after the mend.
    logs = "".join(log.read_text() for log in team.root.glob(".ralph/logs/*/*.log"))
    setups = [part for part in logs.split("\n=== ") if part.startswith("setup at")]
    met = [re.search(r"Server (\d+) is at revision (\w+)", setup).groups() for setup in setups]
    assert [revision for _, revision in met if revision != "None"] == ["coupon"]
    assert len({server for server, _ in met}) == len(met) - 1

    assert unsigned(team.root, "main") == []
    team.git("push", "origin", "main")
    assert team.git("rev-parse", "main", cwd=remote) == team.git("rev-parse", "main")
    team.git("commit", "--allow-empty", "--no-gpg-sign", "-m", "Unsigned")
    with pytest.raises(AssertionError, match="has no valid signature"):
        team.git("push", "origin", "main")

    left = on_the_engine(engine) - at_first
    assert [name for name in left if not name.startswith("ralph-cache-")] == []  # downloads are kept for the next run
