"""LFS objects travel with their commits, to and from origin. The real git-lfs reaches it as a folder."""

from feature_loop.forges.origin import Origin
from feature_loop.git.repo import Repo
from tests.support.contents import use_lfs


def test_objects_are_pushed_and_fetched_with_their_commits(shop):
    remote, theirs = shop.out / "origin.git", shop.out / "theirs"
    shop.git("clone", "-q", "--bare", ".", str(remote))
    shop.git("clone", "-q", f"file://{remote}", str(theirs))
    shop.git("lfs", "install", "--local", cwd=theirs)
    shop.git("remote", "add", "origin", f"file://{remote}")
    use_lfs(shop, {"a.png": "a picture"})

    assert Origin(Repo(shop.root)).push(shop.git("rev-parse", "HEAD"), "feature/a")
    tip = Origin(Repo(theirs)).fetch("feature/a")

    remote.rename(shop.out / "out of reach")
    shop.git("checkout", "-q", tip, cwd=theirs)
    assert (theirs / "a.png").read_text() == "a picture"
