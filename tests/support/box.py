"""A sandbox and its checkout, for the contract tests."""

from feature_loop.config import SandboxConfig
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import create_sandbox
from feature_loop.sandboxes.base import Command, Deadline, Exit, SandboxSpec
from feature_loop.sandboxes.checkout import Checkout

COMMIT = "git add -A; git -c user.name=Agent -c user.email=agent@example.com commit -qm"


class Box:
    """A sandbox with the shop's newest commit loaded."""

    def __init__(self, kind, prepared, shop, copy, **spec):
        self.repo, self.start = Repo(shop.root), shop.git("rev-parse", "HEAD")
        self.path = (shop.root.parent / "a [box]").resolve()
        spec.setdefault("settings", SandboxConfig(kind=kind))
        self.sandbox = create_sandbox(SandboxSpec(self.repo, self.path, prepared=prepared, **spec))
        self.checkout = Checkout(self.repo, self.sandbox, copy)

    def run(self, script, deadline=None, on_output=lambda: None, **command):
        heard = {"stdout": bytearray(), "stderr": bytearray()}

        def hear(stream, chunk):
            heard[stream] += chunk
            on_output()

        ended = self.sandbox.run(Command(["sh", "-ec", script], **command), deadline or Deadline(60), hear)
        return ended, heard["stdout"], heard["stderr"]

    def sh(self, script):
        ended, out, err = self.run(script)
        assert ended == Exit("exited", 0), err
        return out.decode().strip()

    def save(self):
        """Checkpoint, and return what the host then sees changed: a file's text, or None if it is not a file."""
        commit = self.checkout.checkpoint("Save")
        assert self.repo.is_ancestor(self.start, commit)
        return {path: self.repo.read(commit, path) for path in self.repo.changed(self.start, commit)}

    def history(self):
        return self.repo.git("log", "--format=%s", f"{self.start}..{self.checkout.commit}").splitlines()


def placement_in(cluster):
    return {"context": cluster.context, "namespace": cluster.namespace, "image": cluster.image, "template": {}}
