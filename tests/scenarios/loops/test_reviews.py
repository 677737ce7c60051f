"""`review-fix`, `auto` and `reflect`."""

import json

from tests.support.shop import Shop


def test_review_fix_ends_when_it_is_clean(bench):
    bench.agent(review=["finds critical 'It leaks'", "echo Looks fine", "build; clean", "finds medium 'A name'"])
    result = bench.result("loop", "review-fix")
    assert bench.calls == ["review", "fix", "review", "review", "review"]
    assert "It leaks" in bench.prompt("fix") and "built.txt changed during the review" in bench.prompt("review", 4)
    stored = json.loads(bench.file_of(result, "review_result.json").read_text())
    assert (stored["passed"], stored["issues"]["medium"], stored["pass_threshold"]) == (True, 1, "high")


def test_review_fix_stops_at_its_limit_and_spends_no_more_until_that_is_raised(bench):
    bench.agent(review=["finds low One", "finds low Two", "clean"])
    result = bench.result("loop", "review-fix", "--severity-threshold", "low", "--max-loops", "2", code=1)
    assert result["status"] == "max_iterations_reached" and "Two" in result["error"]
    assert "--continue --max-iterations N" in bench.cli("loop", "review-fix", "--continue", code=1)
    assert bench.calls == ["review", "fix", "review"]
    bench.result("loop", "review-fix", "--continue", "--max-loops", "3")
    assert bench.calls[3:] == ["fix", "review"]


def test_the_same_findings_twice_are_unfixable_and_no_review_is_no_pass(bench):
    bench.agent(review=["finds high 'It leaks'", "finds high 'It leaks'", "echo '<review>{'"])
    result = bench.result("loop", "review-fix", code=1)
    assert result["exit_reason"] == "unfixable" and "It leaks" in result["error"]
    assert bench.result("loop", "review-fix", code=1)["exit_reason"] == "review_failed"
    assert bench.calls == ["review", "fix", *["review"] * 4]


def test_a_clean_review_stands_until_the_code_changes(bench):
    bench.write({"broken": "red"})
    bench.agent(fix=["status BLOCKED", "rm broken"])
    bench.result("loop", "review-fix", code=1)
    bench.result("loop", "review-fix", "--continue", "--reset-circuit")
    assert bench.calls == ["review", "fix", "fix", "review"]


def test_auto_goes_once_through_stops_at_an_error_and_continues(bench):
    bench.commit({"AGENTS.md": "Never use tabs."})
    bench.plans("1.1", "1.2")
    bench.agent(loop=["build; mark ✅", "echo Out of memory >&2; exit 1", "build; mark ✅"])
    bench.agent(review="finds high 'It leaks'", check=["finds high 'A tab'", "clean"])
    assert "Out of memory" in bench.result("auto", "Build it", code=1)["error"]
    assert "A tab" in bench.result("auto", "--continue", code=1)["error"]
    bench.result("auto", "--continue")
    assert bench.calls == ["plan", "loop", "loop", "loop", "review", "fix", "check", "fix", "check", "reflect"]
    assert "AGENTS.md" in bench.prompt("check") and "A tab" in bench.prompt("fix", 2)


def test_auto_with_a_review_loop(bench):
    bench.plans("1.1")
    bench.agent(review=["finds high One", "finds high Two", "clean"])
    result = bench.result("auto", "Build it", "--review-loop", "--max-review-iterations", "2", code=1)
    assert "higher --max-review-iterations" in result["error"]
    bench.result("auto", "--continue", "--max-review-iterations", "5")
    assert bench.calls == ["plan", "loop", "review", "fix", "review", "fix", "review", "reflect"]


def test_learnings_reach_later_loops_and_features(bench, tmp_path):
    bench.agent(loop=["echo 'FAILED on a race' >broken; echo DONE", "rm -f broken; echo DONE"])
    bench.iterate()
    assert "Run make with -j1" in bench.cli("reflect")
    assert "FAILED on a race" in bench.prompt("reflect")
    bench.iterate()
    assert "Run make with -j1" in bench.prompt("loop", 3)

    features = Shop(tmp_path / "other")  # for its agent, which builds features
    bench.add("FEAT-1")
    bench.env = features.env
    bench.run()
    assert "Run make with -j1" in features.prompts("FEAT-1")[0]
