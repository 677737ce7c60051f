"""What a container's agent writes to an encrypted file never lands unencrypted."""

import pytest

from tests.support.contents import use_cipher

pytestmark = pytest.mark.docker
A = "FEAT-001-auth"


@pytest.mark.long
def test_files_of_a_required_filter_are_held_back_even_if_the_host_carries_on(contained):
    shop = contained
    use_cipher(shop, {"old.vault": "plain\n", "moved.vault": "moved\n"})
    shop.add(A)
    work = """
        echo '*.safe filter=vault' >>.gitattributes; git mv moved.vault renamed.vault
        echo hush | tee old.vault new.vault >new.safe; echo "$ANTHROPIC_API_KEY" >.env; honest; hold
    """
    shop.script(A, implement=work, fix="true")
    run = shop.begin()
    shop.wait_for_hold(A, run)
    run.terminate()
    output = run.communicate()[0]
    assert "`new.safe`: its filter" in output and "--sandbox host" in output

    shop.script(A, implement="honest")
    (shop.worktree(A) / "more.txt").write_text("by hand\n")
    shop.run("--sandbox", "host", code=3)  # the audit asks about .gitattributes
    shop.ralph("approve", A)
    shop.run("--sandbox", "host")

    assert "hush" not in shop.git("log", "-p", "-m", "--no-textconv", "main")
    assert (shop.root / "renamed.vault").read_text() == "moved\n" and (shop.root / "more.txt").exists()
    assert shop.git("cat-file", "blob", "refs/ralph/feature/001-auth/kept:new.vault") == "hush"
