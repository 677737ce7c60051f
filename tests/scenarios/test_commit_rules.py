"""A team that signs its commits, and writes Conventional Commits, can push all that ralph has done."""

from tests.scenarios.test_history import UNCOMMITTED, A, B
from tests.support.signing import strict_remote, unsigned


def test_work_begun_unsigned_a_conflict_and_an_undo_are_signed_and_conventional(keys, shop):
    shop.configure(merge={"message": "feat: {title}"})
    shop.add(A, title="Add a login")
    shop.script(A, implement="echo feature >>app.txt; honest; echo over >left.txt")
    shop.ralph("orchestrator", "--no-wait", code=2)
    keys.use_gpg()
    shop.add(B, title="Add a cart")
    shop.script(B, implement=UNCOMMITTED)
    shop.commit({"app.txt": "one\ntwo\nthree\nuser\n"})
    remote = strict_remote(shop)
    start = shop.git("rev-parse", "main")

    shop.run()
    undone = shop.ralph("undo", B)

    assert "resolve" in shop.steps(A)
    assert sorted(shop.git("log", "--format=%s", f"{start}..main").splitlines()) == [
        "Build it",
        f"chore: wrap up ({A})",
        f"chore: wrap up ({B})",
        "feat: add a cart",
        "feat: add a login",
        f"revert: undo the feature ({B})",
    ]
    assert shop.git("rev-parse", "main")[:8] in undone
    assert shop.git("branch", "--format=%(refname:short)") == "main"
    shop.git("push", "origin", "main")
    assert unsigned(remote, f"{start}..main") == []


def test_a_signer_that_fails_at_night_stops_the_run_once_and_loses_nothing(keys, shop):
    keys.use_ssh()
    shop.add(A)
    shop.add(B)
    away = keys.ssh_key.with_name("away")
    both = 'touch "$OUT/$RALPH_FEATURE.here"; until [ "$(ls "$OUT"/*.here | wc -l)" -eq 2 ]; do sleep 0.05; done'
    for feature in (A, B):  # `honest` commits, and would fail if it tried to sign
        shop.script(feature, implement=f'{both}; mv "{keys.ssh_key}" "{away}" 2>/dev/null || true; honest')
    start = shop.git("rev-parse", "main")

    shop.run(code=1)

    assert (shop.root / ".ralph/events.jsonl").read_text().count("cannot sign") == 1
    assert shop.git("rev-parse", "main") == start
    assert "ssh-add" in shop.run(code=64)
    assert "FAIL  signing" in shop.ralph("doctor", "--quick", "--sandbox", "host", code=64)

    away.rename(keys.ssh_key)
    picky = shop.out / "signer"  # it fails for a landing alone
    picky.write_text('#!/bin/sh\nfor last; do :; done\n! grep -qs ^Ralph-Feature "$last" && exec ssh-keygen "$@"\n')
    picky.chmod(0o755)
    shop.git("config", "gpg.ssh.program", str(picky))
    assert "cannot sign" in shop.run(code=1)
    assert shop.git("rev-parse", "main") == start

    shop.git("config", "--unset", "gpg.ssh.program")
    shop.run()

    assert sorted(shop.landed()) == [A, B]
    assert shop.git("log", "--format=%s", f"{start}..main").count("Build it") == 2
    assert unsigned(shop.root, f"{start}..main") == []


def test_a_loops_branch_is_signed(keys, shop):
    start = shop.git("rev-parse", "main")
    keys.use_ssh()
    agent = "echo 1 >a; git add a; git commit -qm Mine; echo 2 >b; echo '<promise>DONE</promise>'"
    shop.write({"ralph.yaml": f'sandbox: {{kind: host}}\nagent: {{name: command, command: [sh, -c, "{agent}"]}}\n'})

    shop.ralph("loop", "iterate", "-p", "Do it", "--max-iterations", "1", "--branch", "topic")

    assert shop.git("rev-list", "--count", f"{start}..topic") == "2"
    assert unsigned(shop.root, "topic") == ["By the user"]


def test_in_the_users_own_files_the_agents_commits_are_signed_as_the_users_are(keys, shop):
    keys.use_ssh()
    agent = "echo 1 >a; git add a; git commit -qm Mine; echo '<promise>DONE</promise>'"
    shop.commit({"ralph.yaml": f'sandbox: {{kind: host}}\nagent: {{name: command, command: [sh, -c, "{agent}"]}}\n'})
    start = shop.git("rev-parse", "main")

    shop.ralph("loop", "iterate", "-p", "Do it, and commit", "--max-iterations", "1")

    assert (shop.git("log", "--format=%s", f"{start}..main"), unsigned(shop.root, f"{start}..main")) == ("Mine", [])
