"""Gives the files of the user's checkout to a container's user, and gives them back when the last loop leaves."""

import os
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import docker
import msgspec
from docker.errors import ContainerError
from docker.types import Mount

from feature_loop.config import CONFIG_FILE
from feature_loop.errors import RalphError
from feature_loop.git import worktrees
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.docker import engine
from feature_loop.sandboxes.docker.account import BORROWER, run_as_root
from feature_loop.sandboxes.inside import WORK
from feature_loop.store.durable import replace_file

CHECKOUT = "ralph.checkout"  # a label: the user's checkout that a container works in
_PLACEHOLDER = b"# Keeps a loop's agent from creating this file. ralph removes it when the loop ends.\n"


class _Record(msgspec.Struct):
    """What is needed to give the checkout back, perhaps after a crash."""

    image: str
    group: int  # the top folder's, as a container sees it
    mode: int


class Ownership:
    """The changes to the user's checkout that containers need to work in it."""

    def __init__(self, client: docker.DockerClient, repo: Repo) -> None:
        self._client = client
        self._repo = repo
        self._config = repo.root / CONFIG_FILE
        self.label = {CHECKOUT: engine.digest(repo.root)}
        # Hold it from the first change until there is a container with the label.
        self.lock = worktrees.git_lock(repo, f"loan-{self.label[CHECKOUT]}")
        # An older ralph may have left a record, so the name stays.
        self._record_file = Path(self.lock.lock_file).with_suffix(".json")

    def occupy_config(self) -> None:
        """Put a placeholder where ralph.yaml is missing: only a file that is there can be mounted read-only."""
        if not os.path.lexists(self._config):
            self._config.write_bytes(_PLACEHOLDER)
            self._config.chmod(0o644)

    def has_placeholder(self) -> bool:
        config = self._config
        return config.is_file() and config.stat().st_size == len(_PLACEHOLDER) and config.read_bytes() == _PLACEHOLDER

    def lend(self, image: str, kept: Sequence[str], labels: Mapping[str, str]) -> None:
        """Let `BORROWER` write all of the user's files but these."""
        if not self._record_file.exists():
            top = self._repo.root.stat()
            group = top.st_gid if os.getuid() == 0 else 0
            record = _Record(image, group, stat.S_IMODE(top.st_mode))
            replace_file(self._record_file, msgspec.json.encode(record), self._record_file.with_suffix(".tmp"))
        self._call(image, labels, "lend", *kept)

    def settle(self, image: str | None = None) -> None:
        """Undo all the changes, whoever made them, unless a loop is still at work here."""
        if not (self._record_file.exists() or self.has_placeholder()):
            return
        with self.lock:
            engine.remove_orphans(self._client, self._repo)
            if self._client.api.containers(all=True, filters={"label": f"{CHECKOUT}={self.label[CHECKOUT]}"}):
                return
            if self.has_placeholder():
                self._config.unlink()
            if self._record_file.exists():
                record = msgspec.json.decode(self._record_file.read_bytes(), type=_Record)
                labels = engine.labels_for(self._repo, self._record_file)
                self._call(image or record.image, labels, "give_back", str(record.group), f"{record.mode:05o}")
                self._record_file.unlink()

    def _call(self, image: str, labels: Mapping[str, str], function: str, *args: str) -> None:
        """Run a function of ownership.sh as root, in a container that has the checkout."""
        script = Path(__file__).with_name("ownership.sh").read_text()
        argv = ["sh", "-c", script, "ralph-ownership", function, str(BORROWER), *args]
        mounts = [Mount(WORK, str(self._repo.root), "bind")]
        try:
            run_as_root(self._client, image, argv, mounts, labels)
        except ContainerError as error:
            said = error.stderr or ""
            raise RalphError(
                f"The owner of the files in {self._repo.root} could not be changed: {said.strip()[-1000:]}\n"
                f"`ralph clean` gives back any that belong to uid {BORROWER}. A loop with --worktree needs none."
            ) from error


if __name__ == "__main__":  # run by a lifeline, with the checkout and then labels as KEY=VALUE
    connection = engine.connect()
    engine.remove_labelled(connection, dict(label.split("=", 1) for label in sys.argv[2:]))
    Ownership(connection, Repo(Path(sys.argv[1]))).settle()
