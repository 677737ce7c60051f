"""Real signing keys in the test's own home, and a remote that refuses unsigned commits."""

import subprocess

import pytest

EMAIL = "test@example.com"
_HOOK = """#!/bin/sh
while read -r old new ref; do
    case $new in *[!0]*) ;; *) continue ;; esac
    for commit in $(git rev-list "$new" --not --all); do
        git verify-commit "$commit" 2>/dev/null || { echo "$commit has no valid signature" >&2; exit 1; }
    done
done
"""


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def unsigned(repository, *revisions):
    """The subjects of the commits that have no good signature by the test's key."""
    lines = _run("git", "log", "--format=%G? %s", *revisions, "--", cwd=repository).splitlines()
    return [line[2:] for line in lines if not line.startswith("G ")]


def strict_remote(shop):
    """Makes a bare `origin` with what the shop's main has now. It takes only signed commits from then on."""
    bare = shop.root.parent / "strict.git"
    shop.git("clone", "-q", "--bare", "--single-branch", "--branch=main", ".", str(bare))
    (bare / "hooks").mkdir(exist_ok=True)
    (bare / "hooks/pre-receive").write_text(_HOOK)
    (bare / "hooks/pre-receive").chmod(0o755)
    shop.git("remote", "add", "origin", str(bare))
    return bare


class Keys:
    """Each of `use_ssh` and `use_gpg` makes a key, and turns `commit.gpgsign` on for the test's user."""

    def __init__(self, home):
        self.ssh_key = home / "signing-key"
        # Not ~/.gnupg, whose agent's socket is the real user's wherever there is a /run/user.
        self.gpg_home = home / "gpg"

    def configure(self, settings):
        for name, value in settings.items():
            _run("git", "config", "--global", name, str(value))

    def use_ssh(self, passphrase=""):
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", self.ssh_key)
        signers = self.ssh_key.with_name("allowed-signers")
        signers.write_text(f"{EMAIL} {self.ssh_key.with_suffix('.pub').read_text()}")
        self.configure({"gpg.format": "ssh", "user.signingkey": self.ssh_key, "gpg.ssh.allowedSignersFile": signers})
        self.configure({"commit.gpgsign": "true"})

    def use_gpg(self, passphrase="", pinentry="/bin/false"):
        self.gpg_home.mkdir(mode=0o700)
        (self.gpg_home / "gpg-agent.conf").write_text(f"pinentry-program {pinentry}\ns2k-count 65536\n")
        self._gpg(passphrase, "--quick-generate-key", f"Test <{EMAIL}>", "ed25519", "sign", "never")
        program = self.gpg_home / "program"
        program.write_text(f'#!/bin/sh\nexec gpg --homedir "{self.gpg_home}" "$@"\n')
        program.chmod(0o755)
        self.configure({"gpg.program": program, "commit.gpgsign": "true"})

    def unlock_gpg(self, passphrase):
        """Has gpg-agent cache the passphrase."""
        self._gpg(passphrase, "--output", "-", "--clearsign", self.gpg_home / "gpg-agent.conf")

    def end_gpg_agent(self):
        if self.gpg_home.exists():
            _run("gpgconf", "--homedir", self.gpg_home, "--kill", "all")

    def _gpg(self, passphrase, *args):
        quietly = ("--batch", "--pinentry-mode=loopback", "--passphrase", passphrase)
        _run("gpg", "--homedir", self.gpg_home, *quietly, *args)


@pytest.fixture
def keys(private_home, monkeypatch):
    made = Keys(private_home)
    monkeypatch.setenv("GNUPGHOME", str(made.gpg_home))
    yield made
    made.end_gpg_agent()
