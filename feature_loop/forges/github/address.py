"""Which repository on which host `origin` is."""

import os
import re
import subprocess
from dataclasses import dataclass

from feature_loop.errors import UsageError
from feature_loop.repo import Repo, decode

_URL = re.compile(
    r"(?:(?P<scheme>https?|ssh|git\+ssh|git)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)"
    r"(?(scheme)(?::\d+)?/|:/?)(?P<owner>\w[\w.-]*)/(?P<name>[\w.-]+?)(?:\.git)?/?"
)


@dataclass(frozen=True)
class Address:
    host: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.owner}/{self.name}"

    @property
    def is_plainly_github(self) -> bool:
        """Any other host may still be GitHub Enterprise, which only gh can tell."""
        return self.host in ("github.com", os.environ.get("GH_HOST")) or self.host.endswith(".ghe.com")


def find_address(repo: Repo) -> Address:
    written = decode(repo.run("config", "--get", "remote.origin.url").stdout).strip()
    if not written:
        raise UsageError("`forge: github` needs a remote named origin. Add it: git remote add origin URL")
    # `insteadOf` may turn a short name into the address, or the address into a mirror.
    match = _URL.fullmatch(repo.git("remote", "get-url", "origin")) or _URL.fullmatch(written)
    if not match:
        shown = re.sub(r"(?<=//)[^/]*@", "", written)
        raise UsageError(f"origin ({shown}) is not a repository on GitHub. Set `forge: local` in ralph.yaml.")
    host = match["host"].lower()
    if host != "github.com" and not (match["scheme"] or "").startswith("http"):
        host = _behind_alias(host)
    return Address(re.sub(r"^(ssh|www)\.(?=github\.com$)", "", host), match["owner"], match["name"])


def _behind_alias(host: str) -> str:
    """People with two accounts give GitHub a name of their own in ~/.ssh/config. This connects to nothing."""
    settings = subprocess.run(["sh", "-c", 'ssh -G "$0"', host], capture_output=True, stdin=subprocess.DEVNULL)
    real = re.search(r"^hostname (\S+)$", decode(settings.stdout), re.MULTILINE)
    return real[1].lower() if real else host
