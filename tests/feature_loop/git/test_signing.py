"""Signed copies are true and repeatable, and a signer that needs a person is found without a wait."""

import base64
import os
from dataclasses import replace

import psutil
import pytest

from feature_loop.errors import MissingPrerequisite
from feature_loop.git import signing
from feature_loop.git.commits import Commit
from feature_loop.git.repo import Repo
from tests.support.shop import until
from tests.support.signing import strict_remote, unsigned


def signers_at_work(keys):
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return [command for command in commands if command[:3] == ["gpg", "--homedir", str(keys.gpg_home)]]


@pytest.mark.parametrize("kind", ["ssh", "gpg"])
def test_a_history_is_copied_once_with_its_authors_and_texts(keys, shop, kind):
    strict_remote(shop)
    getattr(keys, f"use_{kind}")()
    repo, base = Repo(shop.root), shop.git("rev-parse", "main")
    shop.commit({"mine": "1"})
    mine = Commit.read(repo, "main")
    author, stranger = "Zoë O'Neil <z@example.com> 1000 -0330", "Other <o@example.com> 2000 +0100"
    odd = Commit(mine.tree, (base,), author, stranger, "caf\udce9\n\n# kept  \n\n\n", "ISO-8859-1").write(repo)
    nameless = Commit(mine.tree, (odd,), " <n@example.com> 3000 +0000", stranger, "Nameless\n").write(repo)
    merge = repo.commit(mine.tree, [nameless, "main"], "Merge")

    copy = signing.signed(repo, merge, [base, "refs/missing"])

    assert signing.signed(Repo(shop.root), merge, [base]) == signing.signed(repo, copy, [base]) == copy
    assert repo.resolve(f"{copy}^2") == repo.tip("main")
    expected = replace(Commit.read(repo, odd), committer="Test <test@example.com> 2000 +0100")
    assert Commit.read(repo, f"{copy}~2") == expected
    by_hand = [signing.is_signed_by_hand(repo, name, Commit.read(repo, name)) for name in (copy, repo.tip("main"))]
    assert by_hand == [False, True]
    with pytest.raises(AssertionError, match="no valid signature"):
        shop.git("push", "origin", f"{merge}:main")
    shop.git("push", "origin", f"{copy}:main")


def test_a_copy_that_gc_has_taken_is_made_again(keys, shop):
    keys.use_ssh()
    repo = Repo(shop.root)
    draft = replace(Commit.read(repo, "main"), parents=(repo.tip("main"),))
    signing.write_signed(repo, draft)
    shop.git("prune")

    assert unsigned(shop.root, signing.write_signed(repo, draft), "^main") == []


def test_old_copies_are_looked_for_once_a_day_and_not_at_each_signature(keys, shop):
    keys.use_ssh()
    repo = Repo(shop.root)
    draft, folder = Commit.read(repo, "main"), repo.common_dir / "ralph"
    signing.write_signed(repo, replace(draft, message="First\n"))
    (old,) = (folder / "signed").iterdir()
    os.utime(old, (0, 0))

    signing.write_signed(repo, replace(draft, message="Second\n"))
    assert old.exists()

    os.utime(folder / "signed.swept", (0, 0))
    signing.write_signed(repo, replace(draft, message="Third\n"))
    assert (old.exists(), len(list((folder / "signed").iterdir()))) == (False, 2)


def test_one_whose_key_needs_them_is_told_how_ralph_alone_can_go_without(keys, shop):
    keys.use_ssh(passphrase="secret")
    with pytest.raises(MissingPrerequisite, match=r"git config ralph\.gpgsign false"):
        signing.check_signer(Repo(shop.root))

    shop.git("config", "ralph.gpgsign", "false")

    signing.check_signer(Repo(shop.root))
    assert signing.signed(Repo(shop.root), "main") == "main"


def test_an_ssh_key_that_is_locked_or_missing_is_refused_with_the_cure(keys, shop):
    keys.use_ssh(passphrase="secret")
    with pytest.raises(MissingPrerequisite, match=r"passphrase.*ssh-add"):
        signing.check_signer(Repo(shop.root))
    keys.ssh_key.unlink()
    with pytest.raises(MissingPrerequisite, match=r"user\.signingkey"):
        signing.check_signer(Repo(shop.root))


def test_a_signer_that_waits_is_ended_and_a_cached_passphrase_is_a_warning(keys, shop, monkeypatch, tmp_path):
    pinentry = tmp_path / "pinentry"
    answers = 'case $line in GETPIN*) while [ -e "$0" ]; do sleep 0.05; done; exit ;; *) echo OK ;; esac'
    pinentry.write_text(f"#!/bin/sh\necho OK\nwhile read -r line; do {answers}; done\n")
    pinentry.chmod(0o755)
    keys.use_gpg("secret", pinentry)
    repo, objects = Repo(shop.root), shop.git("count-objects")
    with monkeypatch.context() as impatient:
        impatient.setattr(signing, "PATIENCE_SECONDS", 1)
        with pytest.raises(MissingPrerequisite, match=r"gave no answer.*gpg --clearsign"):
            signing.check_signer(repo)
    until(lambda: not signers_at_work(keys))
    pinentry.unlink()  # which closes its window

    keys.unlock_gpg("secret")

    signing.check_signer(repo)
    assert "default-cache-ttl" in signing.signer_warning(repo)
    assert shop.git("count-objects") == objects


def test_a_gpg_key_with_no_passphrase_is_no_cause_for_a_warning(keys, shop):
    keys.use_gpg()
    signing.check_signer(Repo(shop.root))
    assert signing.signer_warning(Repo(shop.root)) is None


@pytest.mark.parametrize(
    ("kind", "flags", "touched"),
    [(b"sk-ssh-ed25519@openssh.com", 1, True), (b"sk-ssh-ed25519@openssh.com", 0, False), (b"ssh-ed25519", 1, False)],
)
def test_a_security_keys_signature_says_whether_it_was_touched(kind, flags, touched):
    armoured = base64.encodebytes(b"SSHSIG" + kind + bytes(64) + bytes([flags, 0, 0, 0, 7])).decode()
    header = f"gpgsig -----BEGIN SSH SIGNATURE-----\n{armoured}-----END SSH SIGNATURE-----".replace("\n", "\n ")
    assert signing.needed_a_touch(f"tree 0\n{header}\n\nA trial\n") is touched
