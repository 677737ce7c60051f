"""`ralph clean` removes what has landed, and nothing else."""

import pytest

from feature_loop.config import Config
from feature_loop.git import worktrees
from feature_loop.landing.landed import landing_message
from feature_loop.project.project import Project
from feature_loop.sandboxes.docker import engine as engines
from tests.support.engine import BASE_IMAGE

FEATURES = ("tidy", "dirty", "ahead", "waiting", "held", "busy", "linked", "unlanded")


def leave_behind(shop, project, name):
    """A feature as a kill just before its cleanup leaves it."""
    repo, path = project.repo, project.feature_worktree(name)
    shop.add(name, status="Complete")
    tip = repo.commit_texts(project.base_tip(), {f"src/{name}.txt": "work\n"}, "Work")
    shop.git("branch", f"feature/{name}", tip)
    shop.git("update-ref", f"refs/ralph/feature/{name}/exchanged", tip)
    worktrees.ensure(repo, path, tip)
    shop.git("reset", "-q", "--hard", cwd=path)
    project.logs(name).append("transcript.log", "words")
    if name != "unlanded":
        shop.git("merge", "-q", "--no-ff", "-m", landing_message(project, name, "Title", tip), tip)
    return tip


def test_only_what_is_safely_landed_goes(shop, tmp_path):
    project = Project(str(shop.root), Config(), "main")
    shop.configure(base="main")
    shop.commit({".gitignore": "built/\n*.pyc\n"})
    tips = {name: leave_behind(shop, project, name) for name in FEATURES}
    more = {name: project.repo.commit_texts(tips[name], {"more.txt": "more"}, "More") for name in ("ahead", "waiting")}
    shop.git("update-ref", "refs/heads/feature/ahead", more["ahead"])
    shop.git("update-ref", "refs/ralph/feature/waiting/waiting", more["waiting"])
    shop.git("branch", "feature/the-users-own")
    shop.git("switch", "-q", "feature/held")
    (shop.worktree("dirty") / "src/dirty.txt").write_text("WORK\n")
    (shop.worktree("dirty") / "notes").mkdir()
    (shop.worktree("dirty") / "notes/new.txt").write_text("new")
    outside = shop.worktree("linked").rename(tmp_path / "outside")
    shop.worktree("linked").symlink_to(outside)
    (shop.worktree("tidy") / "built").mkdir()
    (shop.worktree("tidy") / "built/link").symlink_to(outside)
    (shop.worktree("tidy") / "src/x.pyc").touch()
    (shop.worktree("tidy") / ".git").write_text("git would fail here")
    for slot in ("gates-1", "gates-2"):
        worktrees.ensure(project.repo, project.worktree(slot), tips["tidy"])
    shop.write({".ralph/state-damaged-1.json": "{"})

    def everything():
        folders = {path.name for path in (*tmp_path.glob("shop-*"), *shop.root.glob(".ralph/logs/*"))}
        return folders | set(shop.git("for-each-ref", "--format=%(refname)").split())

    before = everything()
    with worktrees.feature_lock(project.repo, "busy"), project.lock("gates-2"):
        forecast = shop.ralph("clean", "--dry-run")
        assert everything() == before
        output = shop.ralph("clean")

    assert forecast.replace("Would remove", "Removed").replace("to remove", "removed") == output
    assert before - everything() == {
        *("shop-tidy-loop", "refs/ralph/feature/tidy/exchanged", "refs/heads/feature/tidy", "tidy"),
        *("shop-held-loop", "refs/ralph/feature/held/exchanged", "held", "shop-gates-1"),
    }, output
    for line in (
        "Removed worktree ../shop-tidy-loop: the feature has landed",
        "dirty-loop: its worktree has changes that did not land, in notes/new.txt, src/dirty.txt",
        "Kept branch feature/ahead: feature/ahead has changes that did not land, in more.txt",
        "waiting/waiting has changes that did not land, in more.txt",
        "Kept branch feature/held: you have it checked out",
        "Kept logs .ralph/logs/busy: a running ralph is using it",
        "Kept worktree ../shop-linked-loop: its worktree is a link",
        "Kept branch feature/unlanded: unlanded has not landed on main",
        "Kept clean checkout ../shop-gates-2: a running ralph is using it",
        "Kept state file .ralph/state-damaged-1.json",
    ):
        assert line in output
    assert "the-users-own" not in output
    assert (outside / "src/linked.txt").exists()


@pytest.mark.docker
def test_only_this_repositorys_orphaned_containers_go(shop, engine):
    project = Project(str(shop.root), Config(), "main")
    live = engines.labels_for(project.repo, shop.root)
    dead = live | {engines.OWNER: "1:-1"}
    kinds = {"clean-live": live, "clean-dead": dead, "clean-foreign": dead | {engines.REPOSITORY: "another"}}
    shop.env["DOCKER_HOST"] = engine.url
    try:
        for name, labels in kinds.items():
            engine.client.containers.create(BASE_IMAGE, ["true"], name=name, labels=labels)

        assert "Would remove container clean-dead" in shop.ralph("clean", "--dry-run")
        output = shop.ralph("clean")

        assert "Removed container clean-dead" in output and "Kept container clean-live" in output
        assert {c.name for c in engine.client.containers.list(all=True)} & set(kinds) == {"clean-live", "clean-foreign"}
    finally:
        engines.remove_labelled(engine.client, {engines.SANDBOX: live[engines.SANDBOX]})
