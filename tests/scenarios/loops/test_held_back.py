"""A loop's branch is kept free of what must not land, like a feature's."""


def test_scratch_stays_off_the_branch_until_a_person_allows_it(bench):
    bench.agent(loop=["echo A=1 >.env; build", "echo A=2 >.env; git add .env; git commit -qm Again; build"])
    result = bench.iterate("--branch", "topic", code=3)
    assert result["exit_reason"] == "held_back"
    assert bench.git("log", "topic", "--", ".env") == ""
    assert bench.git("show", "refs/ralph/topic/kept:.env") == "A=2"

    bench.agent(loop="build; status COMPLETE")
    bench.iterate("--continue", "--accept-findings")
    assert bench.git("show", "topic:.env") == "A=2"
