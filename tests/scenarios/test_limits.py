"""What bounds the spending on one feature."""

import pytest

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay"


def test_three_failures_climb_the_ladder_and_pause_only_that_feature(shop):
    shop.add(A, tasks=2)
    shop.script(A, implement="echo Hm.", fix="echo Hm.", replan="echo Hm.")
    shop.add(B, spec="# Cart\n\nPeople have a cart.\n")
    shop.script(B, interview="echo 'cannot find module' >&2; exit 1")
    shop.add(C)

    output = shop.run(code=1)
    shop.run(code=1)

    assert shop.steps(A) == ["implement", "fix", "replan"]
    assert shop.steps(B) == ["interview"] * 3
    assert [(shop.stored(name)["status"], shop.stored(name)["failures"]) for name in (A, B)] == [("paused", 3)] * 2
    assert shop.stored(A)["reason"].endswith("Remaining: T1 Task 1; T2 Task 2.")
    assert "cannot find module" in output
    assert shop.landed() == [C]


def test_equal_summaries_with_real_commits_are_progress(shop):
    shop.add(A)
    commit = "echo more >> new.txt; git add -A; git commit -qm More; echo 'Made progress.'"
    shop.script(A, implement=[*[commit] * 5, "honest"])

    shop.run()

    assert shop.steps(A) == [*["implement"] * 6, "wrapup"]
    assert (shop.root / "new.txt").read_text() == "more\n" * 5


def test_the_iteration_limit_survives_a_rerun_until_it_is_raised(shop):
    shop.add(A, tasks=4)

    for _ in range(2):
        shop.ralph("feature", "feat-001", "1", "--auto-merge", code=1)
        assert shop.steps(A) == ["implement"]
    assert shop.stored(A)["status"] == "max_iterations"
    assert shop.stored(A)["reason"] == "It has used all of its 1 agent call. Remaining: T4 Task 4."

    shop.ralph("feature", A, "3", "--auto-merge")
    assert shop.steps(A) == ["implement", "implement", "wrapup"]


def test_the_same_error_trips_the_breaker_though_tasks_are_reopened_in_between(shop):
    shop.add(A)
    tick = "echo '- [x] T1 Task 1' >$DIR/tasks.md; echo \"app.py:$RALPH_ITERATION: KeyError\" >broken"
    shop.script(A, implement=tick, fix="echo '- [ ] T1 Task 1' >$DIR/tasks.md; echo again >>app.txt")

    assert "The circuit breaker tripped: the same error came 5 times in a row." in shop.run(code=1)
    assert shop.steps(A) == [*["implement", "fix"] * 4, "implement"]


@pytest.mark.long
def test_test_only_calls_trip_the_breaker_until_resume_unless_tests_are_the_work(shop):
    more_tests = "mkdir -p tests; echo pass >>tests/$RALPH_FEATURE.py"
    shop.add(A)
    shop.script(A, implement=[*[more_tests] * 4, "honest"])
    shop.add(B, tasks=4)
    shop.script(B, implement=more_tests + r"; perl -0pi -e 's/\[ \]/[x]/' $DIR/tasks.md")
    shop.add(C)
    shop.commit({f"docs/features/{C}/tasks.md": "- [ ] T1 Write tests for the old parser\n"})
    shop.script(C, implement=[*[more_tests] * 3, "honest"])

    for _ in range(2):
        assert "tripped: 3 calls in a row changed only tests. Remaining: T1 Task 1." in shop.run(code=1)
        assert (len(shop.steps(A)), sorted(shop.landed())) == (3, [B, C])

    shop.ralph("resume", A)
    shop.run()
    assert shop.steps(A) == [*["implement"] * 5, "wrapup"]
