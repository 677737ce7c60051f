"""Gates that run only at landing, or only when their paths change."""

import json

import pytest

A, B = "FEAT-001-auth", "FEAT-002-cart"


def with_slow_gates(shop, **settings):
    """Each gate notes where it runs. `e2e` counts its tests, and fails while web/bug exists."""

    def noting(name):
        return f'case "$PWD" in *-gates-*) echo {name} clean ;; *) echo {name} worktree ;; esac >>"{shop.out}/ran"'

    e2e = f"{noting('e2e')}; if [ -e web/bug ]; then echo the page is blank; exit 1; fi; echo '3 passed in 0.01s'"
    shop.commit({"web/page": "page\n", "api/code": "code\n"})
    gates = {
        "e2e": {"run": e2e, "when": "landing", "paths": ["web/**"]},
        "api": {"run": noting("api"), "paths": ["api"]},
        "lint": "echo '1 passed in 0.01s'",
    }
    shop.configure(gates=gates, **settings)


def runs(shop):
    """The runs of the noting gates since the last look."""
    file = shop.out / "ran"
    lines = file.read_text().splitlines() if file.exists() else []
    file.unlink(missing_ok=True)
    return lines


def test_a_landing_gate_waits_for_the_queue_and_no_pass_in_the_worktree_counts_there(shop):
    with_slow_gates(shop)
    shop.add(A)
    shop.script(A, implement="git mv web/page web/home; echo more >>api/code; honest")

    shop.ralph("orchestrator", "--no-wait", code=2)

    assert runs(shop) == ["e2e clean", "api clean", "api worktree"]  # the base, then the feature
    assert shop.steps(A) == ["implement"]  # the tests that e2e did not run are not missed
    assert "the page is blank" not in shop.prompts(A)[0] and "these slow gates: e2e" in shop.prompts(A)[0]
    assert "has not run on this code: it runs at landing" in " ".join(shop.ralph("show", A).split())

    shop.ralph("approve", A)
    shop.ralph("orchestrator", "--no-wait")

    assert (runs(shop), shop.landed()) == (["e2e clean", "api clean"], [A])

    shop.ralph("undo", A)

    assert runs(shop) == []  # the base's first passes are good again


def test_a_mend_must_pass_the_landing_gate_and_a_change_elsewhere_need_not(shop):
    with_slow_gates(shop)
    shop.add(A)
    shop.add(B, needs=A)
    shop.script(A, implement="touch web/bug web/new; honest", fix=["echo Nothing is wrong.", "rm web/bug"])

    output = shop.run()

    assert shop.landed() == [A, B]
    assert shop.steps(A) == ["implement", "fix", "fix", "wrapup"]
    assert all("the page is blank" in prompt for prompt in shop.prompts(A)[1:3])
    assert output.count("Kept off main") == 1
    # The base; the candidate twice, and the base afresh; the idle mend twice; the true one, which serves for landing.
    assert runs(shop) == ["e2e clean", "api clean", *["e2e clean"] * 6]
    assert "its paths are as they were when it passed" in " ".join(shop.ralph("show", B).split())


def test_a_red_base_is_shown_in_a_few_lines_and_a_mistyped_glob_is_named(shop):
    noisy = "seq 1000; echo 'FAILED test_pay - no card'; seq 1000; exit 1"
    shop.commit({"e2e.sh": noisy})
    shop.configure(gates={"e2e": {"run": "sh e2e.sh", "when": "landing", "paths": ["wbe/**"]}})
    shop.add(A)

    for output in (shop.run(code=1), shop.ralph("doctor", "--gates", "--sandbox", "host", code=64)):
        lines = [line.strip() for line in output.splitlines()]
        assert "FAILED test_pay - no card" in lines and "1000" not in lines
        assert ".ralph/logs/_base/gates.log" in output
        assert "`wbe/**` in the `paths` of the gate `e2e` matches no file" in output
    assert shop.steps(A) == []


def test_a_check_runs_the_landing_gates_whose_paths_the_change_touches(shop):
    with_slow_gates(shop)
    shop.git("checkout", "-q", "-b", "pages")
    shop.commit({"web/new": "new\n"})

    output = shop.ralph("check", "--json")

    result = json.loads(output[output.index("{") :])
    assert [gate["name"] for gate in result["gates"]] == ["e2e", "lint"]
    assert "The gate `api`: the change touches none of its paths." in [row["text"] for row in result["rows"]]
    assert runs(shop) == ["e2e clean", "e2e clean"]


@pytest.mark.long
def test_an_agent_may_wait_in_silence_for_as_long_as_its_gate_takes(shop):
    shop.configure(gates={"test": "sleep 3"}, limits={"idle_minutes": 0.01})
    shop.add(A)
    shop.script(A, implement="sleep 1; honest")

    shop.run()

    assert shop.steps(A) == ["implement", "wrapup"]
