"""A container in the user's own checkout: what it gets, and that the checkout is the user's again afterwards."""

import os
from pathlib import Path

import pytest

from feature_loop import loops
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import create_sandbox
from feature_loop.sandboxes.base import Command, Deadline, SandboxSpec, UserCheckout
from feature_loop.sandboxes.docker import containers
from tests.feature_loop.sandboxes.docker.conftest import owners
from tests.support.engine import BASE_IMAGE

pytestmark = pytest.mark.docker

SNAPSHOT = Path(loops.__file__).with_name("snapshot.sh").read_text()
HIDDEN = {".ralph/templates/plan.md": "ralph's\n", "state.json": "ralph's\n", "notes/activity.md": "ralph's\n"}
TOKEN = "dummy-forge-token"


@pytest.fixture
def box(engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    made = []

    def make(root, name="one", hidden=(".ralph",), warn=pytest.fail):
        private = root / ".ralph/loops" / name / "box"
        private.parent.mkdir(parents=True, exist_ok=True)
        images = {"work": BASE_IMAGE, "proxy": BASE_IMAGE}
        spec = SandboxSpec(Repo(root), root, prepared=images, warn=warn, in_place=UserCheckout(private, hidden))
        made.append(create_sandbox(spec))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.close()


def sh(sandbox, script, *args, on_output=lambda: None):
    """All of its output, so a complaint of git's shows."""
    heard = bytearray()

    def hear(_, chunk):
        heard.extend(chunk)
        on_output()

    ended = sandbox.run(Command(["sh", "-ec", script, "test", *args]), Deadline(120), hear)
    assert ended.code == 0, heard.decode()
    return heard.decode().rstrip("\n")


def test_the_agent_writes_the_users_files_and_none_of_gits_or_ralphs(contained, box, private_home, tmp_path):
    shop, root, outside = contained, contained.root, tmp_path / "outside"
    shop.commit(HIDDEN)
    shop.git("init", "-q", "library")
    shop.git("-C", "library", "commit", "-q", "--allow-empty", "-m", "Start")
    shop.git("submodule", "add", "-q", "./library", "library")
    shop.git("submodule", "absorbgitdirs")
    shop.git("commit", "-qm", "Add a library")
    shop.git("update-index", "--split-index")
    shop.git("remote", "add", "origin", f"https://me:{TOKEN}@forge.invalid/shop.git")
    shop.git("-C", "library", "config", "http.extraHeader", f"Authorization: {TOKEN}")
    (private_home / ".config/git").mkdir(parents=True)
    (private_home / ".config/git/ignore").write_text("*.swp\n")
    shop.write({"app.txt": "uncommitted\n", "mine.swp": "", "tool.swp": "", "theirs.swp": ""})
    outside.write_text("")
    (root / "link.swp").symlink_to(outside)
    (root / "hard.swp").hardlink_to(outside)
    os.chown(root / "app.txt", 0, 50)
    os.chown(root / "theirs.swp", 77, 77)
    for name, mode in {".": 0o2750, "app.txt": 0o600, "tool.swp": 0o4755}.items():
        (root / name).chmod(mode)
    before, warnings = owners(root), []
    sandbox = box(root, hidden=[".ralph", "state.json", "notes/activity.md"], warn=warnings.append)

    folder = sandbox.open("")

    assert sh(sandbox, "id -u; git status --short; git log -1 --format=%s") == "10002\n M app.txt\nAdd a library"
    first = sh(sandbox, SNAPSHOT, folder, "take")
    sh(sandbox, "echo more >>app.txt; mkdir new; echo new >new/file; rm hard.swp")
    changed = sh(sandbox, SNAPSHOT, folder, "compare", first, sh(sandbox, SNAPSHOT, folder, "take"))
    assert changed == "app.txt\0new/file\0"
    allowed = """for try; do if sh -c "$try" >/dev/null 2>&1; then echo "$try"; fi; done"""
    tries = [f"echo >>{name}" for name in (*HIDDEN, "ralph.yaml", ".git/config", ".ralph/new")]
    tries += [f"mv {name} moved" for name in ("notes", "state.json", "ralph.yaml", ".git", ".ralph")]
    tries += [f"grep -rq {TOKEN} /work /ralph /home", "grep -rq ralph.s .ralph notes state.json", "git tag planted"]
    assert sh(sandbox, allowed, *tries, "grep gates ralph.yaml") == "grep gates ralph.yaml"

    # The user carries on meanwhile, with an editor that saves by renaming.
    def save():
        (root / "draft").write_text("# edited\n")
        (root / "draft").replace(root / "ralph.yaml")

    save()
    shop.git("commit", "-qm", "Meanwhile", "ralph.yaml")
    assert sh(sandbox, "git log -1 --format=%s; git diff HEAD --name-only") == "Meanwhile\napp.txt"
    assert (sh(sandbox, allowed, "echo >>ralph.yaml"), warnings) == ("", [])
    sh(sandbox, "echo now", on_output=save)
    assert [warning.split(" from")[0] for warning in warnings] == ["ralph.yaml was replaced"]

    sandbox.destroy()

    after = owners(root)
    assert [after.pop(name)[:2] for name in ("new", "new/file")] == [(0, 0)] * 2
    for name in ("hard.swp", "ralph.yaml"):
        del before[name]
    assert {name: after[name] for name in after if name != "ralph.yaml"} == before
    assert outside.stat().st_uid == 0
    assert (root / "app.txt").read_text() == "uncommitted\nmore\n"
    assert not (root / ".ralph/loops/one/box").exists()
    assert shop.leftovers() == []


def test_two_loops_share_a_new_repository_and_the_last_one_tidies_up(contained, box, tmp_path):
    root = tmp_path / "new"
    contained.git("init", "-q", str(root))
    (root / "draft.txt").write_text("the user's\n")
    one, two = box(root), box(root, "two")
    one.open("")
    folder = two.open("")
    assert len(contained.leftovers()) == 2
    sh(one, "echo one >>draft.txt")

    one.destroy()

    script = "echo two >>draft.txt; { echo 'setup: x' >ralph.yaml || rm -f ralph.yaml || git status -s; } 2>/dev/null"
    assert sh(two, script) == "?? draft.txt"
    assert len(sh(two, SNAPSHOT, folder, "take")) == 40
    two.close()
    assert sorted(path.name for path in root.iterdir()) == [".git", ".ralph", "draft.txt"]
    assert {path.lstat().st_uid for path in root.rglob("*")} == {0}
    assert (root / "draft.txt").read_text() == "the user's\none\ntwo\n"
    assert contained.leftovers() == []

    (root / "ralph.yaml").symlink_to("draft.txt")
    with pytest.raises(UsageError, match=r"ralph\.yaml is a link"):
        two.open("")


def test_git_works_in_a_linked_worktree_that_borrows_its_objects(contained, box, tmp_path):
    shop, root = contained, tmp_path / "linked"
    shop.git("clone", "-q", "--shared", str(shop.root), str(tmp_path / "first"))
    shop.git("clone", "-q", "--shared", str(tmp_path / "first"), str(tmp_path / "second"))
    shop.git("worktree", "add", "-q", "--detach", str(root), cwd=tmp_path / "second")
    sandbox = box(root)
    folder = sandbox.open("")

    seen = sh(sandbox, "echo four >>app.txt; git status -s; git diff origin/main --numstat; git log -1 --format=%s")

    assert seen == " M app.txt\n1\t0\tapp.txt\nBy the user"
    assert sh(sandbox, SNAPSHOT, folder, "compare", "HEAD", sh(sandbox, SNAPSHOT, folder, "take")) == "app.txt\0"


def test_a_lost_mount_is_found_before_a_command_runs(contained, box, monkeypatch):
    root = contained.root
    sound = box(root)
    sound.open("")
    assert sh(sound, "echo mine >new.txt; test -f .git/HEAD; rm -r .git 2>/dev/null || echo kept") == "kept"
    sound.destroy()
    create = containers.create

    def forgetful(*args, mounts, **options):
        return create(*args, mounts=[mount for mount in mounts if mount["Target"] != "/work/.git"], **options)

    monkeypatch.setattr(containers, "create", forgetful)
    faulty = box(root)
    faulty.open("")

    with pytest.raises(UsageError, match=r"keeps the agent from \.git, .* --worktree"):
        sh(faulty, "touch ran")

    faulty.destroy()
    assert not (root / "ran").exists()
    assert (root / "new.txt").stat().st_uid == os.getuid()
