"""What every kind of sandbox must do with submodules, LFS and filters."""

import pytest

from feature_loop.errors import RalphError
from tests.support.box import COMMIT, Box
from tests.support.contents import add_submodule, use_cipher, use_lfs


def test_submodules_are_there_and_work_inside_them_reaches_the_users_stores(shop, open_box):
    library = add_submodule(shop, "vendor/a lib", nested="inner")
    first = open_box()
    first.checkout.begin_scratch()
    first.sh("touch 'vendor/a lib/built'")
    first.checkout.keep_built("recipe")
    first.checkout.load(first.start)
    assert first.sh("git submodule -q update --init; git status --porcelain; cat vendor/*/inner/code.txt") == "first"
    assert first.checkout.checkpoint("Nothing") == first.start

    first.sh(f"cd vendor/*; echo committed >code.txt; {COMMIT} Mine; echo left >inner/new.txt")
    box = open_box(load=False)
    box.checkout.open(box.start)

    assert box.save() == {"vendor/a lib": None}
    saved = box.checkout.commit
    box.sandbox.destroy()
    for store in (library, library / "inner"):
        shop.git("gc", "-q", "--prune=now", cwd=store)
    assert shop.git("status", "--porcelain") == ""
    clean = open_box()
    clean.checkout.load(saved)
    assert clean.sh("cd vendor/*; ls; cat code.txt inner/new.txt").split() == ["code.txt", "inner", "committed", "left"]


def test_a_merge_keeps_the_other_sides_move_of_a_submodule(shop, open_box):
    library = add_submodule(shop, "lib")
    box = open_box()
    box.sh("echo a >a")
    box.checkout.checkpoint("Ours")
    (library / "code.txt").write_text("second")
    shop.git("commit", "-qam", "Second", cwd=library)
    shop.git("commit", "-qam", "Theirs")

    box.checkout.begin_merge(shop.git("rev-parse", "HEAD"))

    assert box.sh("git add -A; cat lib/code.txt") == "second"
    assert box.repo.changed("main", box.checkout.checkpoint("Merge")) == ["a"]


def test_lfs_files_are_content_in_the_checkout_and_pointers_in_commits(shop, open_box):
    """The host has git-lfs, and the image of the containers has none."""
    use_lfs(shop, {"old.png": "old picture"})
    box = open_box()
    assert box.sh("git status --porcelain; cat old.png") == "old picture"

    box.sh(f"printf draft >a.png; {COMMIT} Draft; printf 'new\\0picture' >a.png; touch empty.png old.png")

    saved = box.save()
    box.sandbox.destroy()
    assert set(saved) == {"a.png", "empty.png"}
    assert saved["a.png"].startswith("version https://git-lfs")
    for commit, content in {f"{box.checkout.commit}^": "draft", box.checkout.commit: "new\0picture"}.items():
        shop.git("checkout", "-q", commit)
        assert (shop.root / "a.png").read_text() == content


@pytest.mark.docker
@pytest.mark.parametrize("kind", ["docker"], indirect=True)
def test_the_host_takes_over_a_containers_submodules_and_encrypted_files_but_not_the_reverse(shop, open_box):
    add_submodule(shop, "lib")
    use_cipher(shop, {"a.vault": "plain"})
    container = open_box()
    assert container.sh("echo edited >lib/code.txt; cat a.vault") == "cynva"
    container.sandbox.close()

    host = Box("host", {}, shop, ())
    host.checkout.open(host.start)
    assert host.checkout.adopt(host.start)
    assert host.save() == {"lib": None}
    host.sandbox.destroy()

    host = Box("host", {}, shop, ())
    host.checkout.load(host.start)
    host.sandbox.close()
    container = open_box(load=False)
    container.checkout.open(host.start)
    with pytest.raises(RalphError, match="Pass --sandbox host"):
        container.checkout.adopt(host.start)
    assert container.checkout.checkpoint("Decrypted") is None
