"""Signs commits on the host, as the user's git is set up to, when `commit.gpgsign` is on.

Everything writes its commits unsigned, so one that is only scratch costs nothing. `signed` copies them where they come
onto a branch, reach the base or are pushed. No two signatures are alike, so each copy is noted under its contents, and
the same commit always gets the same copy.
"""

import base64
import hashlib
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path

from feature_loop.errors import MissingPrerequisite
from feature_loop.git.commits import Commit
from feature_loop.git.repo import Repo, decode
from feature_loop.paths import file_lock
from feature_loop.text import one_line

PUSHED = "--remotes=origin"
PATIENCE_SECONDS = 30
_DAY_SECONDS = 86400
_NOTES_LAST_SECONDS = 180 * _DAY_SECONDS
_NO_PROMPTS = {"GPG_TTY": "", "SSH_ASKPASS_REQUIRE": "never"}
_PERSON = re.compile(r"(.*?) ?<(.*)> (\d+ [+-]\d{4})")
_SSH_SIGNATURE = re.compile(r"-----BEGIN SSH SIGNATURE-----(.*?)-----END", re.DOTALL)
_SECURITY_KEYS = (b"sk-ssh-ed25519@openssh.com", b"sk-ecdsa-sha2-nistp256@openssh.com")
_GO_WITHOUT = "Or, to leave ralph's commits unsigned and go on signing your own: git config ralph.gpgsign false"
_CURES = {
    "openpgp": "See that `user.signingkey` is in `gpg --list-secret-keys`; `echo | gpg --clearsign` unlocks it.",
    "ssh": "See that `user.signingkey` names your key. If that has a passphrase, load it with `ssh-add`.",
}


def signed(repo: Repo, commit: str, others: Sequence[str] = ()) -> str:
    """The commit, or a copy in whose history all is signed but what `others` have. With signing off, the commit.

    A signed commit stays as it is, unless a parent has to be copied.
    """
    if not repo.signs:
        return commit
    copies: dict[str, str] = {}
    for name, parts in _commits(repo, commit, others).items():
        parents = tuple(copies.get(parent, parent) for parent in parts.parents)
        if not parts.signed or parents != parts.parents:
            copies[name] = write_signed(repo, replace(parts, parents=parents))
    return copies.get(commit, commit)


def lacks_signatures(repo: Repo, commit: str, others: Sequence[str]) -> bool:
    """Whether signing is on, and the commit's history has an unsigned commit that `others` lack."""
    return repo.signs and not all(parts.signed for parts in _commits(repo, commit, others).values())


def write_signed(repo: Repo, commit: Commit) -> str:
    """Store one commit, signed if signing is on, and return its id. The same parts give the same id."""
    if not repo.signs:
        return commit.write(repo)
    # A forge verifies a signature against the committer.
    user = f"{repo.identity['GIT_COMMITTER_NAME']} <{repo.identity['GIT_COMMITTER_EMAIL']}>"
    commit = replace(commit, committer=f"{user} {commit.committer.rpartition('> ')[2]}")
    note = _note(repo, commit)
    note.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(note.parent.with_suffix(".lock")):
        earlier = _noted(note)
        if earlier and not repo.was_pruned(earlier):
            return earlier
        name = _sign(repo, commit)
        note.write_text(name)
        _note(repo, Commit.read(repo, name)).write_text(name)  # the same file, unless git has tidied a name or a text
        _drop_old_notes(note.parent)
    return name


def is_signed_by_hand(repo: Repo, name: str, commit: Commit) -> bool:
    """Whether a commit has a signature that ralph did not make."""
    return commit.signed and _noted(_note(repo, commit)) != name


def check_signer(repo: Repo) -> None:
    """Sign a commit that is kept nowhere, and raise if that fails or takes a person."""
    if not repo.signs:
        return
    with tempfile.TemporaryDirectory(prefix="ralph-signing-") as folder:
        apart = {"GIT_OBJECT_DIRECTORY": folder}
        name = _sign(repo, Commit(repo.git("mktree", env=apart), (), "", "", "A trial\n"), apart)
        stored = repo.git("cat-file", "commit", name, env=apart)
    if needed_a_touch(stored):
        raise MissingPrerequisite(
            "`commit.gpgsign` is on, and your security key must be touched for every commit. Make a key that need not "
            f"be, with `ssh-keygen -t ed25519`, and name it in this repository's `user.signingkey`. {_GO_WITHOUT}"
        )


def needed_a_touch(stored_commit: str) -> bool:
    """Whether the commit's signature is a security key's, and says that a person was present."""
    armoured = _SSH_SIGNATURE.search(stored_commit)
    signature = base64.b64decode(armoured[1]) if armoured else b""
    # It ends with a byte of flags and a counter of four: see OpenSSH's PROTOCOL.u2f.
    return any(kind in signature for kind in _SECURITY_KEYS) and bool(signature[-5] & 1)


def signer_warning(repo: Repo) -> str | None:
    """Say why a GPG key that signs now may not do so all night, if there is a reason."""
    if not repo.signs or _setting(repo, "gpg.format", "openpgp") != "openpgp":
        return None
    place, protection = _gpg_key_storage(repo)
    outcome = "If it cannot sign, the run stops, and no work is lost."
    if place == "T":
        return f"Your GPG key is on a card, which must stay in, and ask for no PIN or touch. {outcome}"
    if protection == "P":
        return (
            "Your GPG key has a passphrase, which gpg-agent only caches: by default for ten minutes after its last "
            "use. Unless a keychain supplies it, raise `default-cache-ttl` and `max-cache-ttl` in gpg-agent.conf to "
            f"outlast the run. {outcome}"
        )
    return None


def _commits(repo: Repo, commit: str, others: Sequence[str]) -> dict[str, Commit]:
    """Read the commits that `others` lack, parents first. There are none if the commit has been pruned."""
    flags = ("--topo-order", "--reverse", "--ignore-missing")
    names = repo.git("rev-list", *flags, commit, "--not", *others, "--").split()
    return {name: Commit.read(repo, name) for name in names}


def _sign(repo: Repo, commit: Commit, variables: Mapping[str, str] = {}) -> str:
    """Have git write and sign the commit. It has no terminal, so a question fails; one in a window is cut short."""
    env = {**repo.identity, **_NO_PROMPTS, **variables}
    for role, line in (("AUTHOR", commit.author), ("COMMITTER", commit.committer)):
        if person := _PERSON.fullmatch(line):
            name, email, date = person.groups()
            env |= {f"GIT_{role}_EMAIL": email, f"GIT_{role}_DATE": f"@{date}"}
            if re.search(r"\w", name):  # git refuses any other
                env[f"GIT_{role}_NAME"] = name
    parents = [word for parent in commit.parents for word in ("-p", parent)]
    command = ["-c", f"i18n.commitEncoding={commit.encoding or 'UTF-8'}", "commit-tree", "-S", commit.tree, *parents]
    message = commit.message.encode(errors="surrogateescape")
    try:
        done = repo.run(*command, stdin=message, env=env, seconds=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        cause = f"the signer gave no answer in {PATIENCE_SECONDS} seconds, and may wait for a passphrase or a touch"
        raise _cannot_sign(repo, cause) from None
    if done.returncode:
        raise _cannot_sign(repo, one_line(re.sub(r"(?m)^\[GNUPG:\].*", "", decode(done.stderr)), 300))
    return decode(done.stdout).strip()


def _cannot_sign(repo: Repo, cause: str) -> MissingPrerequisite:
    cure = _CURES.get(_setting(repo, "gpg.format", "openpgp"), "See that `git commit` signs with no question asked.")
    return MissingPrerequisite(
        f"`commit.gpgsign` is on, and git cannot sign without you ({cause}). {cure} {_GO_WITHOUT}"
    )


def _note(repo: Repo, commit: Commit) -> Path:
    """The file that names the signed copy of a commit with these parts."""
    parts = ascii(astuple(replace(commit, signed=False)))
    return repo.common_dir / "ralph" / "signed" / hashlib.sha256(parts.encode()).hexdigest()[:32]


def _noted(note: Path) -> str | None:
    try:
        return note.read_text()
    except FileNotFoundError:
        return None


def _drop_old_notes(folder: Path) -> None:
    """Forget old copies, once a day. One of those then counts as signed by hand, and is not folded into another."""
    now, swept = time.time(), folder.with_suffix(".swept")
    if swept.exists() and now < swept.stat().st_mtime + _DAY_SECONDS:
        return
    swept.touch()
    for note in folder.iterdir():
        if note.stat().st_mtime < now - _NOTES_LAST_SECONDS:
            note.unlink()


def _setting(repo: Repo, name: str, default: str) -> str:
    return repo.git("config", "--default", default, name)


def _gpg_key_storage(repo: Repo) -> tuple[str, str]:
    """Ask gpg-agent where the signing key is and what protects it, as the letters of its KEYINFO. Empty if unknown."""
    program = _setting(repo, "gpg.openpgp.program", _setting(repo, "gpg.program", "gpg"))
    key = _setting(repo, "user.signingkey", f"<{repo.identity['GIT_COMMITTER_EMAIL']}>")
    listing = _output(program, "--batch", "--with-colons", "--with-keygrip", "--list-secret-keys", "--", key)
    grips, signs = [], False
    for fields in (line.split(":") for line in listing.splitlines()):
        if fields[0] in ("sec", "ssb"):
            signs = "s" in fields[11] and fields[1] not in ("e", "r")  # neither expired nor revoked
        elif fields[0] == "grp" and signs:
            grips.append(fields[9])
    if grips:  # gpg takes the newest
        words = _output("gpg-connect-agent", f"KEYINFO {grips[-1]}", "/bye").split()
        if words[:2] == ["S", "KEYINFO"]:
            return words[3], words[7]
    return "", ""


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_SECONDS)
        return decode(done.stdout)
    return ""
