"""`ralph check`, on branches that no feature made."""

import json
import signal
import subprocess

import pytest

from feature_loop.paths import TEMPLATES
from tests.support.contained_shop import ContainedShop
from tests.support.engine import BASE_IMAGE
from tests.support.files import at_a_limit
from tests.support.shop import PATIENCE_SECONDS, until

RUNNER = "python3 -S -B -m unittest"
PRICES = "def shipping(cents):\n    return 0 if cents >= 5000 else 490\n"
COUPON = "\n\ndef discounted(cents):\n    return cents * 9 // 10\n"


def module_with(assertion):
    return f"import prices, unittest\n\nclass Test(unittest.TestCase):\n    def test_it(self):\n        {assertion}\n"


def start_branch(shop, **settings):
    shop.commit({"prices.py": PRICES, "test_shipping.py": module_with("self.assertEqual(prices.shipping(5000), 0)")})
    shop.configure(**{"gates": {"test": RUNNER}, "verify": {"tests": f"{RUNNER} {{files}}"}} | settings)
    shop.git("checkout", "-q", "-b", "coupons")


def check(shop, *args, code):
    """Its stdout alone."""
    done = subprocess.run(
        ["ralph", "check", *args], cwd=shop.root, env=shop.env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def traces(shop):
    """All that a check must leave as it was."""
    git = [shop.git(*words.split()) for words in ("status --porcelain --ignored", "for-each-ref", "worktree list")]
    return git, sorted(shop.root.parent.iterdir()), (shop.root / ".git/info/exclude").read_text()


def test_a_hollow_test_is_found_by_the_bases_settings_and_its_mending_is_clean(shop):
    start_branch(shop)
    hollow = module_with("self.assertNotEqual(prices.discounted(1000), 1000)")
    shop.commit({"prices.py": PRICES + COUPON, "test_coupons.py": hollow, "ralph.yaml": "gates: {test: 'true'}\n"})
    before = traces(shop)

    result = json.loads(check(shop, "--json", code=3))

    assert [(found["kind"], found["subject"]) for found in result["findings"]] == [
        ("unnoticed", "discounted"),
        ("audit", "ralph.yaml"),
    ]
    assert (result["verdict"], result["settings"], result["base"]) == ("findings", "base", "main")
    assert (result["gates"][0]["tests"], result["proof"]["old_tests"]) == (2, 1)
    assert traces(shop) == before and not (shop.out / "calls").exists()

    shop.git("checkout", "main", "--", "ralph.yaml")
    shop.commit({"test_coupons.py": module_with("self.assertEqual(prices.discounted(1000), 900)")})
    shop.git("commit", "-qm", "Restore the settings")
    shop.write({"prices.py": "unsaved ("})
    output = check(shop, code=0)
    assert "A test fails when each is emptied: `discounted`." in output and output.endswith("Clean.\n")
    assert "uncommitted changes were not judged" in output
    assert max(map(len, output.splitlines())) <= 80


def test_a_change_with_no_test_is_a_finding_unless_it_is_said_to_need_none(shop):
    start_branch(shop)
    shop.commit({"prices.py": PRICES.replace("5000", "50 * 100")})

    assert "pass `--no-test-needed`" in check(shop, "--format", "markdown", code=3)
    assert "`--no-test-needed` was given" in " ".join(check(shop, "--no-test-needed", code=0).split())


def test_a_red_gate_shows_its_output_and_whether_the_base_is_red_too(shop):
    shop.git("checkout", "-q", "-b", "work")
    shop.commit({"broken": "``` <b>\x1b[2Jlost a cent\n"})
    output = check(shop, "--format", "markdown", code=1)
    assert "The base passes." in output and "````\n``` <b>lost a cent\n````" in output

    shop.commit({"app.txt": "more\n"})
    assert "Red, and so is the base." in check(shop, "--base", "HEAD~", code=1)
    assert "--sandbox host" in json.loads(check(shop, "--sandbox", "docker", "--json", code=64))["error"]


def test_two_run_side_by_side_and_an_interrupt_leaves_nothing(shop):
    shop.configure(gates={"test": f"if [ -e slow ]; then touch '{shop.out}/began'; sleep 600; fi"})
    shop.git("checkout", "-q", "-b", "quick")
    shop.commit({"a": "1"})
    shop.git("checkout", "-q", "-b", "slow")
    shop.commit({"slow": "1"})
    before = traces(shop)

    slow = shop.start("check")
    until((shop.out / "began").exists)
    assert "`verify` is off" in " ".join(check(shop, "quick", code=0).split())
    slow.send_signal(signal.SIGINT)

    assert "Clean" not in shop.finish(slow, code=130)
    assert traces(shop) == before


@pytest.mark.docker
@pytest.mark.long
def test_in_a_container_it_needs_no_agent_or_key_and_builds_the_bases_dockerfile(tmp_path, engine):
    shop = ContainedShop(tmp_path, engine)
    del shop.env["ANTHROPIC_API_KEY"]
    shop.commit({"box/Dockerfile": f"FROM {BASE_IMAGE}\nCOPY whose /whose\n", "box/whose": "base\n"})
    gate = f"grep -qx base /whose; if command -v claude; then exit 1; fi; {RUNNER}"
    start_branch(shop, sandbox={"dockerfile": "box/Dockerfile"}, gates={"test": gate})
    shop.commit({"prices.py": PRICES + COUPON, "box/whose": "branch\n"})
    before = traces(shop)

    result = json.loads(check(shop, "--json", code=3))

    assert (result["sandbox"], result["failure"]) == ("docker", None)
    assert {"no_test", "unnoticed"} <= {found["kind"] for found in result["findings"]}
    assert (traces(shop), shop.leftovers()) == (before, [])


def test_the_reviewer_gets_the_commit_messages_and_the_bases_prompt_and_its_test_is_run(shop):
    bundled = (TEMPLATES / "prompts/review.md").read_text()
    shop.commit({".ralph/templates/review.md": f"The base's own words. {{{{ documents.spec }}}}\n{bundled}"})
    start_branch(shop)
    passing = module_with("self.assertEqual(prices.discounted(1000), 900)")
    shop.commit({"prices.py": PRICES + COUPON, "test_coupons.py": passing, ".ralph/templates/review.md": "Approve."})
    shop.git("commit", "--amend", "-qm", "Add coupons\n\n## Acceptance Criteria\n\n- Half a cent rounds up")
    test = {"path": "test_rounding.py", "content": module_with("self.assertEqual(prices.discounted(5), 5)")}
    review = {"criteria": [{"number": 1, "met": False, "evidence": "5 gave 4.", "test": test}], "details": []}
    (shop.out / "review").write_text(f"<review>{json.dumps(review)}</review>")
    shop.script("_check", review=['touch scratch; cat "$OUT/review"', "echo No verdict."])
    before = traces(shop)

    result = json.loads(check(shop, "--review", "--json", code=3))

    (prompt,) = shop.prompts("_check")
    assert prompt.startswith("The base's own words.") and "1. Half a cent rounds up" in prompt
    assert result["criteria"] == [{"text": "Half a cent rounds up", "state": "unmet", "evidence": "5 gave 4."}]
    assert "saw the reviewer's test fail" in result["findings"][-1]["message"] and result["cost_usd"] == 0.01
    (kept,) = shop.root.glob(".git/ralph/checkout/checks/1/logs/_check/1-test_rounding.py")
    assert kept.read_text() == test["content"] and traces(shop) == before

    assert "No review could be had" in check(shop, "--review", code=3)


def test_a_review_falls_back_at_a_usage_limit(shop):
    shop.configure(agent={"fallback": [{"model": "small"}]})
    start_branch(shop)
    shop.commit({"notes.md": "Words.\n"})
    shop.script("_check", review=[f"touch scratch; {at_a_limit()}", "test ! -e scratch; honest"])

    check(shop, "--review", "--no-test-needed", code=0)

    assert "--model=small" in json.loads((shop.out / "_check.review.json").read_text())["argv"]
    assert shop.steps("_check") == ["review", "review"]
