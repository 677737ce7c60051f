"""A shop whose `ralph` uses the docker sandbox, with the scripted agent inside."""

import json
from pathlib import Path

from feature_loop.sandboxes.docker.engine import OWNER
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
            agent = Path(__file__).with_name("scripted_agent.py")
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
