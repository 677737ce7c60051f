"""A project whose origin is the tests' scripted GitHub, which the real gh reaches over a unix socket."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feature_loop.backlog.features import branch_name
from feature_loop.forges.origin import Origin
from feature_loop.git.repo import Repo
from tests.support.github.bare import Bare
from tests.support.github.hub import Hub
from tests.support.github.real_gh import gh_env, gh_program
from tests.support.github.records import Pull
from tests.support.github.server import serving
from tests.support.shop import PATIENCE_SECONDS, Shop

_POLLING = {"poll_seconds": 3, "grace_seconds": 0}


class HostedShop(Shop):
    """What is committed to set it up is on GitHub too. It has no checks and no protection."""

    def __init__(self, parent: Path, name: str = "shop") -> None:
        bare = Bare(parent / "hub.git")
        bare.git("config", "core.logAllRefUpdates", "true")
        self.hub = Hub(bare, self)
        super().__init__(parent, name)
        self.hub.set_origin("https://github.com/acme/shop.git")
        self.git("config", "protocol.https.allow", "never")
        (self.out / "gh").symlink_to(gh_program())
        self._server = contextlib.ExitStack()
        self.env |= gh_env(self._server.enter_context(serving(self.hub)), parent)
        self.env["XDG_CONFIG_HOME"] = str(parent / ".config")  # binds a gh that is not given its own variable
        self.configure(forge="github")

    def commit(self, files: dict[str, str]) -> None:
        super().commit(files)
        self.hub.publish()

    def configure(self, **keys: Any) -> None:
        super().configure(**keys | {"merge": _POLLING | keys.get("merge", self.config.get("merge", {}))})

    def pull_request(self, feature: str) -> Pull | None:
        """The feature's open one."""
        pull = self.hub.pull_for(branch_name(feature))
        return pull if pull and pull.state == "OPEN" else None

    @contextlib.contextmanager
    def between_merges(self) -> Iterator[None]:
        """Keeps out of the moment between ralph's last look and its merge, which only GitHub's protection closes."""
        with Origin(Repo(self.root)).turn("main").acquire(timeout=PATIENCE_SECONDS):
            yield

    def close(self) -> None:
        super().close()
        self._server.close()
        assert not self.hub.crashes, self.hub.crashes[0]
