"""A fast-forward that fails part way leaves nothing of the feature in the user's checkout."""

import shutil

import pytest

A = "FEAT-001-auth"


def approve_with_filter(shop, smudge):
    """The feature changes app.txt, adds a/new.txt and, last in git's order, z.dat, whose filter is `smudge`."""
    shop.add(A)
    shop.commit({".gitattributes": "*.dat filter=odd\n"})
    shop.script(A, implement="mkdir a; echo new >a/new.txt; echo more >>app.txt; echo data >z.dat; honest")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)
    (shop.out / "smudge").write_text(f'if [ "$(pwd -P)" = "{shop.root.resolve()}" ]; then {smudge}; fi; cat\n')
    for key, value in {"smudge": f"exec sh {shop.out}/smudge", "clean": "cat", "required": "true"}.items():
        shop.git("config", f"filter.odd.{key}", value)


@pytest.mark.parametrize("smudge", ["exit 1", '[ ! -e .git/index.lock ] || kill -9 "$PPID"'])
@pytest.mark.long
def test_a_failure_part_way_is_undone_and_not_blamed_on_the_user(shop, smudge):
    approve_with_filter(shop, smudge)
    shop.write({"notes.txt": "mine"})

    output = shop.run(code=1)

    assert "as they were" in output and "uncommitted" not in output
    assert shop.stored(A)["cause"] == "trouble"
    assert (shop.git("status", "--porcelain"), (shop.root / "a").exists()) == ("?? notes.txt", False)
    (shop.out / "smudge").write_text("cat")
    shop.run()
    assert (shop.landed(), shop.git("status", "--porcelain")) == ([A], "?? notes.txt")


def test_after_a_kill_the_next_run_finishes_and_keeps_an_edit_made_meanwhile(shop):
    approve_with_filter(shop, "exit 1")
    real, killer = shutil.which("git"), shop.out / "git"
    killer.write_text(f'#!/bin/sh\ncase "$*" in *--ff-only*) {real} "$@"; kill -9 $PPID ;; *) exec {real} "$@" ;; esac')
    killer.chmod(0o755)
    shop.run(code=-9)
    killer.unlink()
    assert (shop.root / "a/new.txt").exists()
    (shop.out / "smudge").write_text("cat")
    (shop.root / "a/new.txt").write_text("")  # as a full disk leaves it
    shop.write({"app.txt": "one\ntwo\n"})

    assert "in the way: app.txt." in shop.run(code=2)
    assert (shop.git("status", "--porcelain"), (shop.root / "app.txt").read_text()) == ("M app.txt", "one\ntwo\n")

    shop.git("restore", "app.txt")
    shop.run()
    assert (shop.landed(), shop.git("status", "--porcelain")) == ([A], "")
