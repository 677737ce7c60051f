"""The user's git settings change nothing that ralph reads, and a step that gets nowhere is not repeated for ever."""

import shutil

import pytest

A = "FEAT-001-café"
SETTINGS = {
    "trailer.separators": "=#",
    "trailer.ralph.key": "Other",
    "core.commentChar": "R",
    "i18n.logOutputEncoding": "UTF-16",
    "i18n.commitEncoding": "ISO-8859-1",
    "log.showSignature": "true",
    "log.decorate": "full",
    "log.follow": "true",
    "format.pretty": "oneline",
    "grep.patternType": "fixed",
    "color.ui": "always",
    "color.diff": "always",
    "color.status": "always",
    "core.abbrev": "4",
    "core.quotePath": "false",
    "diff.noprefix": "true",
    "diff.context": "0",
    "diff.external": "false",
    "diff.orderFile": "missing",
    "status.branch": "true",
    "status.showStash": "true",
    "status.showUntrackedFiles": "no",
    "merge.ff": "false",
    "merge.log": "true",
    "branch.sort": "-committerdate",
    "notes.displayRef": "refs/notes/*",
}


def test_unusual_git_settings_change_nothing(shop):
    shop.add(A)
    shop.git("notes", "add", "-m", f"Ralph-Feature: {A}")
    shop.script(A, implement="echo four >>app.txt; honest")
    config = shop.root / ".git/config"
    usual = config.read_text()
    for key, value in SETTINGS.items():
        shop.git("config", key, value)

    shop.ralph("orchestrator", "--no-wait", code=2)
    shown = shop.ralph("show", A)
    shop.run()

    config.write_text(usual)
    assert "+++ b/app.txt\n@@ -1,3 +1,4 @@\n one" in shown
    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "wrapup"])


def wrap_git(shop, cases):
    (shop.out / "git").write_text(f'#!/bin/sh\ncase "$*" in {cases} ;; esac\nexec {shutil.which("git")} "$@"\n')
    (shop.out / "git").chmod(0o755)


@pytest.mark.parametrize(
    ("fault", "message", "landings"),
    [
        ("*--grep=*Ralph-Feature*) exit 0", "does not count", [A]),
        ("*--ff-only*) exit 0", "nothing changed", []),
        (f"*--ff-only*) {shutil.which('git')} prune --expire=now; exit 1", "did not move in 3 tries", []),
    ],
    ids=["the landing cannot be read", "the merge does nothing", "each candidate is pruned"],
)
def test_a_landing_that_gets_nowhere_pauses(shop, fault, message, landings):
    shop.add(A)
    wrap_git(shop, fault)

    output = shop.run(code=1)

    assert message in output
    assert (shop.landed(), shop.stored(A)["status"], shop.steps(A)) == (landings, "paused", ["implement"])
