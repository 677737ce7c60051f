"""With `commit.gpgsign`, all that comes onto a branch is signed, and the branch behaves as it does without."""

from feature_loop.git.commits import Commit
from feature_loop.landing.attempts import Attempts
from feature_loop.project import stack
from feature_loop.project.kept import Kept
from tests.feature_loop.project.test_history import A, Bench
from tests.support.signing import unsigned


def test_ralphs_signatures_do_not_stop_tidying_and_a_persons_are_kept(keys, shop):
    keys.use_ssh()
    bench = Bench(shop)
    bench.agent("First", {"a": "1"})
    mine = bench.person({"mine": "1"})
    bench.checkpoint({"b": "1"})
    in_sandbox = bench.agent("Second", {"c": "1\n"})
    tip = bench.branch.tip()
    bench.branch.take_in(in_sandbox)  # again, as after a crash
    assert bench.branch.tip() == tip != in_sandbox
    assert unsigned(shop.root, f"main..{tip}") == []

    assert bench.tidy() == ["First", "By the user", "Second"]
    assert bench.commits()[1] == mine

    # The sandbox still has the unsigned commits, from before the tidying.
    later = bench.repo.commit_texts(in_sandbox, {"c": "2\n"}, "Third")
    bench.branch.take_in(bench.history.carried_over(later))
    assert bench.tidy() == ["First", "By the user", "Second", "Third"]
    bench.base_gains({"news": "1"})
    assert unsigned(shop.root, f"main..{bench.branch.name}") == []
    assert unsigned(shop.root, f"main..{Attempts(bench.project, A).keep([])}") == []


def test_a_signature_that_the_agent_made_up_is_replaced(keys, shop):
    keys.use_ssh()
    bench = Bench(shop)
    text = bench.repo.text(bench.repo.commit_texts(bench.branch.tip(), {"a": "1"}, "Forged"))
    text = text.replace("\n\n", "\ngpgsig -----BEGIN SSH SIGNATURE-----\n AAAA\n -----END SSH SIGNATURE-----\n\n", 1)
    forged = bench.repo.git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text.encode())

    bench.branch.take_in(Kept(bench.project, bench.branch).sift(forged)[0])

    assert Commit.read(bench.repo, bench.branch.tip()).subject == "Forged"
    assert unsigned(shop.root, f"main..{bench.branch.name}") == []


def test_what_a_stack_is_built_on_is_signed_and_keeps_its_id(keys, shop):
    keys.use_gpg()
    bench = Bench(shop)
    bench.agent("First", {"a": "1"})
    shop.commit({"news": "1"})
    parents = {A: bench.branch.tip()}

    joined = stack.join(bench.project, "FEAT-002-cart", parents)

    assert stack.join(bench.project, "FEAT-002-cart", parents) == joined
    assert unsigned(shop.root, f"main..{joined}") == []
