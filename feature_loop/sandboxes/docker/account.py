"""Who the agent is inside a container, and how its files come to be its own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import docker
from docker.types import Mount

from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.inside import HOME

# SELinux would deny a container the user's folders, and relabelling them is not ralph's to do.
SECURITY_OPTIONS = ["no-new-privileges", "label=disable"]
_STAND_IN = 10001
BORROWER = 10002  # the stand-in in the user's own checkout, where features' files may lie too
# Podman gives an empty volume to the user of each container that mounts it, so none is left empty.
_HAND_OVER = """
for volume in $1; do
  [ -n "$(ls -A "$volume")" ] || { chown 0 "$volume"; mkdir -p "$volume/.ralph"; }
done
shift
exec chown -hRP "$@"
"""


@dataclass(frozen=True)
class Account:
    """The ids under which commands run in a container."""

    uid: int
    gid: int

    @classmethod
    def on(cls, client: docker.DockerClient, stand_in: int = _STAND_IN) -> "Account":
        """Choose the account for this engine.

        It has the user's own ids if a container can have them without being root, so that no file needs handing over.
        """
        rootless = "name=rootless" in (client.info().get("SecurityOptions") or ())
        # Rootless Docker shows the user's files as root's.
        if os.getuid() == 0 or (rootless and containers.user_namespace(client) != containers.KEEP_ID):
            return cls(stand_in, stand_in)
        return cls(os.getuid(), os.getgid())

    @property
    def is_stand_in(self) -> bool:
        """Whether the ids are not the user's, so that files must be handed over."""
        return self.uid != os.getuid()

    @property
    def passwd(self) -> str:
        """The text of /etc/passwd. Node and ssh, among others, refuse a user who has no entry."""
        return f"root:x:0:0:root:/root:/bin/sh\nagent:x:{self.uid}:{self.gid}:agent:{HOME}:/bin/sh\n"

    def __str__(self) -> str:
        return f"{self.uid}:{self.gid}"


def hand_over(
    client: docker.DockerClient,
    image: str,
    account: Account,
    mounts: Sequence[Mount],
    labels: Mapping[str, str],
) -> None:
    """Give folders to an account, which only the engine can where it maps ids. No link is followed."""
    volumes = " ".join(mount["Target"] for mount in mounts if mount["Type"] == "volume")
    argv = ["sh", "-ec", _HAND_OVER, "ralph", volumes, str(account), *(mount["Target"] for mount in mounts)]
    run_as_root(client, image, argv, mounts, labels)


def run_as_root(
    client: docker.DockerClient,
    image: str,
    argv: Sequence[str],
    mounts: Sequence[Mount],
    labels: Mapping[str, str],
) -> None:
    """Run a command that may only change owners and modes."""
    containers.run(
        client,
        image,
        entrypoint=list(argv),
        user="0:0",
        mounts=list(mounts),
        labels=dict(labels),
        network_mode="none",
        cap_drop=["ALL"],
        cap_add=["CHOWN", "DAC_READ_SEARCH", "FOWNER", "FSETID"],  # the last two for files with a set-id bit
        security_opt=SECURITY_OPTIONS,
    )
