"""Budgets and calls an hour, through the command. Each of the scripted agent's calls costs a cent."""

import json

import pytest

from tests.support.shop import until

A, B = "FEAT-001-auth", "FEAT-002-cart"


def cap(shop, feature, step="implement"):
    argv = json.loads((shop.out / f"{feature}.{step}.json").read_text())["argv"]
    return next((float(word.partition("=")[2]) for word in argv if word.startswith("--max-budget-usd=")), None)


def test_the_runs_budget_lasts_until_it_is_raised_or_a_new_run_begins(shop):
    shop.add(A, tasks=12)

    output = shop.run("--budget", "0.02", code=1)
    assert "The run's budget of $0.02 is spent" in output
    assert (len(shop.steps(A)), cap(shop, A), shop.stored(A)["status"]) == (2, 0.01, "paused")

    shop.ralph("resume", A)
    assert "The run's budget is $0.02, with $0.02 spent" in shop.run(code=1)
    assert len(shop.steps(A)) == 2

    shop.run("--budget", "0.03", code=1)
    assert len(shop.steps(A)) == 3

    shop.run("--new-run", "--budget", "5")
    assert (cap(shop, A), cap(shop, A, "wrapup"), shop.stored(A)["cost_usd"]) == (5, 4.99, 0.05)


def test_a_features_budget_holds_only_it_and_an_unknown_cost_is_charged_the_cap(shop):
    shop.configure(limits={"feature_budget_usd": 0.5})
    shop.add(A)
    said = json.dumps({"type": "assistant", "message": {"content": "Working."}})
    shop.script(A, implement=f"echo '{said}'; exit 1")
    shop.add(B)

    output = shop.run(code=1)
    assert "the budget is charged its cap, $0.50" in output
    assert "Its budget of $0.50 is spent" in output
    shop.run("--new-run", code=1)
    assert (shop.steps(A), shop.stored(A)["cost_usd"], shop.landed()) == (["implement"], None, [B])

    shop.configure(limits={"feature_budget_usd": 0.75})
    shop.run()
    assert cap(shop, A, "fix") == 0.25


def test_a_budget_is_refused_for_an_agent_that_reports_no_cost(shop):
    shop.configure(agent={"name": "command", "command": ["touch", str(shop.out / "called")]})
    shop.add(A)

    assert "reports no cost" in shop.run("--budget", "1", code=64)
    assert not (shop.out / "called").exists()


@pytest.mark.long
def test_calls_an_hour_hold_across_a_restart_until_resumed_or_raised(shop):
    shop.configure(limits={"calls_per_hour": 1})
    shop.add(A, tasks=7)
    shop.env |= {"ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_OAUTH_TOKEN": "dummy"}

    output = shop.run(code=2)
    assert output.index("ANTHROPIC_API_KEY will be billed") < output.index("Call 1")
    assert "`limits.calls_per_hour`" in shop.run(code=2)
    assert (len(shop.steps(A)), shop.stored(A)["waiting_for"], shop.stored(A)["pid"]) == (1, "usage_limit", None)

    waiting = shop.start("orchestrator", "--auto-merge")
    next(line for line in waiting.stdout if "limits.calls_per_hour" in line)
    until(lambda: shop.stored(A)["status"] == "waiting")
    shop.ralph("resume", A)
    until(lambda: len(shop.steps(A)) == 2 and shop.stored(A)["status"] == "waiting")
    waiting.terminate()
    shop.finish(waiting, 130)

    shop.configure(limits={"calls_per_hour": 0})
    shop.run()
