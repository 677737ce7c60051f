"""What every kind of sandbox must do. Files inside are only ever made and seen by running commands there."""

import json
import subprocess
import sys

import pytest
from filelock import FileLock

from feature_loop.agents.command import CommandAgent
from feature_loop.config import CONFIG_FILE, SandboxConfig
from feature_loop.errors import RalphError, UsageError
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import KINDS, backend_for, clean_backends
from feature_loop.sandboxes.backend import IN_USE, Cleaning, Tenant
from feature_loop.sandboxes.base import Cancellation, Command, Deadline, Dialogue, Exit
from tests.support.box import COMMIT, Box
from tests.support.engine import BASE_IMAGE


def test_streams_exit_codes_and_environment(box, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "secret")
    data = bytes(range(256)) * 20_000

    assert box.run("cat; echo oops >&2; exit 7", stdin=data) == (Exit("exited", 7), data, b"oops\n")
    assert box.run("true", stdin=data)[0] == Exit("exited", 0)
    assert box.run('printf %s "$GIVEN/${GH_TOKEN-unset}"', env={"GIVEN": "$(a) b"})[1] == b"$(a) b/unset"
    assert box.sandbox.run(Command(["no-such-program"]), Deadline(60), lambda *_: None) == Exit("exited", 127)


def test_deadlines_and_cancellation(box):
    cancel, grace = Cancellation(), Deadline(60)

    assert box.run("yes", Deadline(0.3, idle_seconds=60))[0] == Exit("timeout")
    assert box.run("sleep 600", Deadline(60, idle_seconds=0.2))[0] == Exit("idle")
    assert box.run("exec >&- 2>&-; sleep 600", Deadline(0.2))[0] == Exit("timeout")
    assert box.run("echo; sleep 600", grace, lambda: grace.wind_down(0.1))[0] == Exit("lingered")
    assert box.run("echo a; sleep 600", Deadline(60, cancel=cancel), cancel.request)[:2] == (Exit("cancelled"), b"a\n")


@pytest.mark.parametrize("cancelled", [False, True])
def test_nothing_outlives_the_call(box, cancelled):
    cancel = Cancellation()
    script = """
        sleep 600 & echo $! >pids
        env -i sleep 600 >/dev/null & echo $! >>pids
        perl -MPOSIX -e 'setsid; open F, ">detached"; exec "sleep", 600' & echo $! >>pids
        until [ -e detached ]; do sleep 0.01; done
    """

    ended, *_ = box.run(script + "echo; wait" * cancelled, Deadline(60, cancel=cancel), cancel.request)

    assert ended == (Exit("cancelled") if cancelled else Exit("exited", 0))
    # A zombie has ended, though nothing may have collected it yet.
    living = "for p in $(cat pids); do ! kill -0 $p || grep -qs zombie /proc/$p/status || echo $p; done"
    assert box.sh(living) == ""


def test_a_checkpoint_keeps_the_agents_commits_and_adds_the_rest(box):
    assert box.checkout.checkpoint("Nothing") == box.start

    box.sh(f"echo a >a; {COMMIT} Mine; echo b >b; chmod +x b; rm app.txt")

    assert box.save() == {"a": "a\n", "b": "b\n", "app.txt": None}
    assert box.history() == ["Save", "Mine"]
    assert box.repo.files(box.checkout.commit)["b"].mode == "100755"
    assert box.sh("git status --porcelain; git rev-parse HEAD") == box.checkout.commit


MISCHIEF = {
    "stale lock": 'touch "$(git rev-parse --git-dir)/index.lock" "$(git rev-parse --git-dir)/HEAD.lock"',
    "broken index": 'echo junk >"$(git rev-parse --git-dir)/index"',
    "assume-unchanged": "git update-index --assume-unchanged app.txt",
    "skip-worktree": "git update-index --skip-worktree app.txt",
    "rewritten history": f"{COMMIT} Again --amend",
    "reset": "git reset -q --soft HEAD^",
    "unborn HEAD": "git checkout -q --orphan nowhere",
    "deleted .git": "rm -rf .git",
    "overwritten .git": "rm -rf .git; echo junk >.git",
    "linked .git": "rm -rf .git; ln -s planted/file .git",
    "new repository": f"rm -rf .git; git init -q; {COMMIT} Afresh",
}


@pytest.mark.parametrize("mischief", MISCHIEF)
def test_a_checkpoint_takes_the_files_whatever_was_done_to_git(shop, open_box, mischief):
    shop.commit({"second": ""})
    box = open_box()

    # A sandbox may well refuse the mischief.
    box.sh(f"({MISCHIEF[mischief]}) || true; echo edited >app.txt; echo new >new")

    assert box.save() == {"app.txt": "edited\n", "new": "new\n"}
    assert box.sh("git status --porcelain; git rev-parse HEAD") == box.checkout.commit
    assert shop.git("rev-parse", "main") == box.start


def test_hooks_neither_run_nor_block(shop, open_box):
    for name in ("pre-commit", "post-checkout", "reference-transaction", "post-index-change"):
        shop.write({f".git/hooks/{name}": "#!/bin/sh\ntouch hooked; exit 1\n"})
        (shop.root / ".git/hooks" / name).chmod(0o755)
    box = open_box()

    box.sh("echo a >a")

    assert box.save() == {"a": "a\n"}
    assert not (shop.root / "hooked").exists()


def test_nested_repositories_arrive_as_files(box):
    box.sh(f"""
        git init -q linked; (cd linked; echo 1 >f; {COMMIT} Inner); {COMMIT} Gitlink
        git init -q full; (cd full; echo 2 >f; {COMMIT} Inner)
        git init -q 'no commits'; echo 3 >'no commits/f'
        git init -q full/déep; echo 4 >full/déep/f
    """)

    assert box.save() == {"linked/f": "1\n", "full/f": "2\n", "no commits/f": "3\n", "full/déep/f": "4\n"}


def test_odd_names_are_kept_and_links_are_never_followed(box, shop):
    names = ["-rf", "a b", "new\nline", "é*[x]", ":(top)", '$(x)"\\']
    for name in names:
        box.run('echo odd >"./$NAME"', env={"NAME": name})
    box.sh(f"ln -s '{shop.root}' out; ln -s '{shop.root}/app.txt' file")

    assert box.save() == {**dict.fromkeys(names, "odd\n"), "out": None, "file": None}
    box.sandbox.destroy()
    assert not box.sandbox.exists()
    assert shop.git("status", "--porcelain") == ""


def test_the_users_ignore_rules_hold_unless_a_file_is_added_on_purpose(shop, open_box, private_home):
    shop.commit({".gitignore": "*.log\n"})
    shop.write({".git/info/exclude": "*.local"})
    (private_home / ".config/git").mkdir(parents=True)
    (private_home / ".config/git/ignore").write_text("*.swp")
    box = open_box()

    box.sh("touch a.log a.local a.swp kept wanted.log; git add -A; git add -f wanted.log")

    assert box.save() == {"kept": "", "wanted.log": ""}


def test_copied_files_never_enter_a_commit(shop, open_box):
    shop.write({".env": "secret", "keys/run": "secret"})
    (shop.root / "keys/run").chmod(0o755)
    box = open_box(copy=[".env", "keys/"])

    box.sh(f"test -x keys/run; echo a >a; git add -f .env keys; {COMMIT} Leak; git rm -q --cached .env; {COMMIT} Hide")

    assert box.save() == {"a": "a\n"}
    assert box.history() == ["Save"]
    box.checkout.load(box.start)
    assert box.sh("cat .env keys/run") == "secretsecret"


def test_a_file_is_not_copied_through_a_link_out_of_the_tree(shop, open_box):
    shop.write({"keys/key": "secret"})
    box = open_box(copy=["keys/key"])
    outside = box.sh('rm -r keys; place=$(mktemp -d); ln -s "$place" keys; echo "$place"')

    box.checkout.copy_in()

    assert box.sh(f"ls '{outside}'; rm -r '{outside}'") == ""


def test_by_products_are_not_work(box):
    box.checkout.begin_scratch()
    box.sh("mkdir deps; touch deps/lib 'made [1]'; echo setup >app.txt")
    box.checkout.keep_built("recipe")
    box.checkout.load(box.start)
    box.checkout.begin_scratch()
    box.sh("touch coverage; git init -q fixture; touch fixture/f")
    assert box.checkout.checkpoint("A gate was running") is None
    box.checkout.load(box.start)

    box.sh(f"test -e deps/lib; test -e 'made [1]'; echo a >a; {COMMIT} Everything")

    assert box.save() == {"a": "a\n"}


def test_what_the_agent_puts_in_a_folder_of_setups_is_work(box):
    box.checkout.begin_scratch()
    box.sh("mkdir -p data/empty cache packages; touch cache/made; cd packages; seq 1001 | xargs touch")
    box.checkout.keep_built("recipe")
    box.checkout.load(box.start)

    box.sh(f"test -d data/empty; echo a >data/seed.sql; {COMMIT} Seed; echo b >cache/mine; touch packages/more")

    assert box.save() == {"data/seed.sql": "a\n", "cache/mine": "b\n"}


def test_no_git_command_reaches_the_users_refs_stash_settings_or_objects(shop, open_box):
    shop.write({"app.txt": "stashed"})
    shop.git("stash")
    shop.git("branch", "mine")

    def users():
        return shop.git("for-each-ref"), shop.git("stash", "list"), shop.git("config", "--local", "--list")

    before, box = users(), open_box()
    box.sh("""
        echo new >new; git stash; git stash pop || true; git stash clear; git branch -D mine || true
        git update-ref refs/heads/main HEAD; git tag planted; git config user.name Agent
        git reflog expire --expire=now --all; git gc -q --prune=now
    """)

    assert box.save() == {"new": "new\n"}
    assert users() == before
    assert shop.git("show", "stash:app.txt") == "stashed"


def test_the_users_gc_takes_nothing_that_a_checkout_borrows(shop, box):
    candidate = box.repo.commit_texts(box.start, {"unlanded": "on no branch"}, "Candidate")
    box.checkout.load(candidate)
    box.sh(f"echo a >a; {COMMIT} Mine")

    shop.git("gc", "-q", "--prune=now")
    shop.git("worktree", "prune")

    assert box.save() == {"unlanded": "on no branch", "a": "a\n"}


def test_reopening_after_a_crash_finds_the_work(open_box, kind):
    first = open_box(load=False)
    assert not first.sandbox.exists()
    first.checkout.load(first.start)
    first.checkout.keep_built("recipe")
    first.sh(f"echo a >a; {COMMIT} Mine; echo b >b")
    if kind == "host":
        first.sandbox.close()  # a process that has crashed holds no ports

    second = open_box(load=False)
    assert second.sandbox.exists()
    second.checkout.open(second.start)

    assert second.checkout.set_up_for == "recipe"
    assert second.save() == {"a": "a\n", "b": "b\n"}


def test_a_merge_is_unfinished_until_every_conflict_is_staged_also_after_a_crash(shop, open_box):
    first = open_box()
    first.sh("echo four >>app.txt")
    ours = first.checkout.checkpoint("Ours")
    shop.git("rm", "-q", "app.txt")
    shop.git("commit", "-qm", "Theirs")
    theirs = shop.git("rev-parse", "HEAD")
    first.checkout.begin_merge(theirs)
    first.sh("echo half >notes")

    box = open_box(load=False)
    box.checkout.open(theirs)
    kept = box.checkout.checkpoint("Half")

    assert (box.checkout.merging, box.checkout.commit, box.repo.read(kept, "notes")) == (True, ours, "half\n")
    assert "UD app.txt" in box.sh("git status --porcelain")
    box.sh("git rm -q app.txt")
    assert box.save() == {"notes": "half\n"}
    assert not box.checkout.merging
    assert shop.git("rev-parse", f"{box.checkout.commit}^@").split() == [ours, theirs]


def test_a_failed_checkpoint_says_so_and_keeps_the_files(box):
    box.sh("echo a >a; touch git~1")  # a name that git refuses

    with pytest.raises(RalphError, match="files are kept"):
        box.checkout.checkpoint("Save")

    box.sh("rm git~1")
    assert box.save() == {"a": "a\n"}


def test_a_command_that_asks_for_it_is_interrupted_and_heard_before_it_is_killed(box):
    cancel = Cancellation()
    script = "trap 'echo last words; exit' INT; echo ready; while :; do sleep 0.01; done"

    ended, out, _ = box.run(script, Deadline(60, cancel=cancel), cancel.request, interrupt_first=True)

    assert (ended, out) == (Exit("cancelled"), b"ready\nlast words\n")


def test_a_command_is_answered_as_its_output_arrives(box):
    lines = ["", ".", " a\\n $(b) %s é | ", "x" * 200_000, "mark 1 1 plain"]

    def answering(dialogue, end=True):
        def answer():
            for line in lines:
                dialogue.say(line)
            if end:
                dialogue.end()

        return {"on_output": answer, "dialogue": dialogue}

    heard = box.run("read -r first; echo $first; cat; exit 7", stdin=b"hello\n", **answering(Dialogue()))
    assert heard == (Exit("exited", 7), "\n".join(["hello", *lines, ""]).encode(), b"")

    # One that does not listen holds nothing up, and what it left unread reaches no other.
    assert box.run("echo; exec <&-; sleep 0.2", **answering(Dialogue(), end=False))[0] == Exit("exited", 0)
    assert box.run("echo; sleep 600", Deadline(60, idle_seconds=0.5), **answering(Dialogue()))[0] == Exit("idle")
    assert box.sh("cat") == ""


def test_a_dialogue_is_interrupted_by_a_word_and_not_a_signal(box):
    cancel = Cancellation()
    dialogue = Dialogue(interrupt=lambda: dialogue.say("stop"))
    script = 'echo ready; read -r word; echo "heard $word"'

    heard = box.run(script, Deadline(60, cancel=cancel), cancel.request, interrupt_first=True, dialogue=dialogue)

    assert heard[:2] == (Exit("cancelled"), b"ready\nheard stop\n")


@pytest.fixture
def settings(request, kind):
    """As a user would write them, with an open network: the test cluster enforces no policy by default."""
    if kind == "kubernetes":
        return SandboxConfig(kind, request.getfixturevalue("cluster").image, memory="256m", allow_hosts=("*",))
    return SandboxConfig(kind, BASE_IMAGE, allow_hosts=("*",))


@pytest.fixture
def backend(shop, settings):
    return backend_for(Repo(shop.root), settings)


def clean(backend, tenants, dry_run=False):
    return list(backend.leftovers(Cleaning(tenants, dry_run, warn=pytest.fail)))


def test_what_prepare_returns_goes_through_json_and_makes_a_working_sandbox(shop, settings, backend):
    class Dear(CommandAgent):
        def check_credentials(self, environ, contained):
            return f"It costs money; contained is {contained}"

    said = []

    prepared = backend.prepare([Dear(["sh"])], shop.root.parent, said.append)

    assert f"It costs money; contained is {backend.contained}" in said
    assert clean(backend, {}, dry_run=True) == []
    handed_over = json.loads(json.dumps(prepared))
    assert repr(handed_over) == repr(prepared)  # the key of a cached verdict is made from it, in either process
    box = Box(settings.kind, handed_over, shop, ())
    try:
        box.checkout.load(box.start)
        assert box.sandbox.contained == backend.contained
        assert box.sh(f"test -e '{shop.root}' && echo seen || echo unseen") == (
            "unseen" if backend.contained else "seen"
        )
    finally:
        box.sandbox.destroy()


def test_prepare_refuses_an_agent_without_credentials(shop, backend):
    class Keyless(CommandAgent):
        def check_credentials(self, environ, contained):
            raise UsageError("There is no key.")

    with pytest.raises(UsageError, match="There is no key"):
        backend.prepare([CommandAgent(["sh"]), Keyless(["sh"])], shop.root.parent, pytest.fail)


def test_a_sound_back_end_passes_its_diagnostics_and_they_leave_nothing(backend):
    diagnostics = backend.diagnose(lambda: [CommandAgent(["sh"])], {"git"})

    assert diagnostics
    earlier = {CONFIG_FILE}
    for diagnostic in diagnostics:
        assert set(diagnostic.needs) <= earlier
        assert {health for health, _ in diagnostic.look()} == {"ok"}
        earlier.add(diagnostic.name)
    assert clean(backend, {}, dry_run=True) == []


def test_cleaning_spares_a_sandbox_in_use_or_with_work_and_removes_the_rest(box, backend, tmp_path):
    box.sh("echo work >unsaved")
    lock_file = tmp_path / "tenant.lock"
    finished = {box.path: Tenant(FileLock(lock_file))}
    unfinished = {box.path: Tenant(FileLock(lock_file), "ralph feature a")}

    with FileLock(lock_file):
        in_use = clean(backend, finished)
    assert {(item.goes, item.why) for item in in_use} == ({(False, IN_USE)} if backend.contained else set())
    assert box.sh("cat unsaved") == "work"

    box.sandbox.close()
    assert not any(item.goes for item in clean(backend, unfinished))
    assert box.sandbox.exists()

    forecast = clean(backend, finished, dry_run=True)
    assert [item.goes for item in forecast] == ([True] if box.sandbox.keeps_running else [])
    assert clean(backend, finished) == forecast
    assert clean(backend, finished) == []


@pytest.mark.parametrize("name", [name for name in KINDS if name != "host"])
def test_a_back_end_out_of_reach_says_so_in_each_operation(shop, name):
    backend = backend_for(Repo(shop.root), SandboxConfig(name, BASE_IMAGE))
    agent, warnings = CommandAgent(["sh"]), []

    with pytest.raises(UsageError) as refusal:
        backend.prepare([agent], shop.root.parent, pytest.fail)
    with pytest.raises(UsageError) as diagnosis:
        list(backend.diagnose(lambda: [agent], ())[0].look())

    assert str(diagnosis.value) == str(refusal.value)
    assert list(backend.leftovers(Cleaning({}, False, warnings.append))) == []
    assert len(warnings) == 1 and "were not cleaned" in warnings[0]
    assert list(clean_backends(Repo(shop.root), SandboxConfig("host"), Cleaning({}, False, pytest.fail))) == []


def test_a_missing_kubernetes_extra_is_named(shop):
    shop.configure(sandbox={"kind": "kubernetes", "image": BASE_IMAGE})
    script = (
        "import sys; sys.modules.update(kubernetes=None, websocket=None); from orchestrator.cli import main; main()"
    )

    said = subprocess.check_output([sys.executable, "-c", script, "doctor"], cwd=shop.root, env=shop.env, text=True)

    assert "needs ralph's extra" in said


def test_a_feature_loop_on_the_host_imports_no_other_back_end(shop):
    script = """if True:
        import sys
        import feature_loop.__main__
        from feature_loop.config import Config, SandboxConfig
        from feature_loop.project.project import Project
        from feature_loop.project.checkouts import agent_checkout
        agent_checkout(Project(sys.argv[1], Config(sandbox=SandboxConfig("host")), "main"), "a")
        print(*sys.modules)
    """

    loaded = set(subprocess.check_output([sys.executable, "-c", script, shop.root], text=True).split())

    assert "feature_loop.sandboxes.host" in loaded
    assert not loaded & {"docker", "kubernetes", "websocket"}
