"""`ralph report`, through the installed command."""

import shlex

from feature_loop.store.journal import Journal
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.store.record import AuditRecord, GateResult, MergedPull, PullRecord, Question
from tests.orchestrator.views.report.pages import commands, commit_on, last_span, report, sections, store, words
from tests.support.shop import HEADER, INDEX


def test_the_command_on_the_page_lands_the_feature_that_it_shows(shop):
    shop.add("FEAT-001-cart", title="A cart")
    shop.add("FEAT-002-pay", needs="FEAT-001", status="Blocked")
    shop.ralph("orchestrator", "--no-wait", "--allow-red-base", code=2)
    tip = shop.git("rev-parse", "feature/001-cart")
    assert last_span(shop, "FEAT-001-cart") == "you"

    needs = sections(report(shop))["needs"]
    assert commands(needs)[0] == f"ralph approve FEAT-001-cart --commit {tip[:12]}"
    assert commands(needs)[-1] == "ralph orchestrator"
    for expected in ("gates passed", "audit clean", "1 of 1 task done", "Diff: 1 file, +1", "+built in call 1"):
        assert expected in words(needs)

    shop.ralph(*shlex.split(commands(needs)[0])[1:])
    shop.ralph("orchestrator", "--no-wait", "--allow-red-base")
    after = sections(report(shop))
    assert "No feature is waiting for you" in after["needs"]
    assert "A cart" in after["landed"] and "in a clean checkout" in after["landed"]
    assert "FEAT-001-cart" in after["timeline"] and "needs FEAT-001-cart" in after["graph"]
    assert shop.git("status", "--porcelain") == ""


def test_an_empty_backlog_and_where_the_page_goes(shop, tmp_path):
    assert "The backlog is empty" in report(shop)
    assert shop.git("status", "--porcelain") == ""
    assert "nowhere/page.html cannot be written" in shop.ralph("report", "-o", "nowhere/page.html", code=64)

    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    browser.chmod(0o755)
    shop.env["BROWSER"] = str(browser)
    (shop.root / "feature-loop-state.json").write_text("{")
    shop.ralph("report", "-o", "a page.html", "--open", cwd=shop.root / "docs")
    assert (tmp_path / "opened").read_text().strip() == (shop.root / "docs/a page.html").as_uri()
    assert "feature-loop-state.json is damaged" in (shop.root / "docs/a page.html").read_text()


def test_each_kind_of_wait_has_its_place_and_its_command(shop):
    names = ("paused", "gone", "github", "moved", "audit", "analysis", "$(id)", "--force")
    rows = "".join(f"| [F-{n}](<./{name}/>) | A feature | Pending | P1 | - |\n" for n, name in enumerate(names))
    shop.commit({INDEX: HEADER + rows} | {f"docs/features/{name}/spec.md": "# Spec\n" for name in names})
    tips = {name: commit_on(shop, f"feature/{name}", {"app.txt": name}) for name in ("github", "moved", "audit")}
    tips["analysis"] = commit_on(shop, "feature/analysis", {"docs/features/analysis/analysis.md": "Deep thought"})
    approval = {"status": "waiting", "waiting_for": "approval"}

    def asks(kind):
        folder = shop.git("rev-parse", "main:docs/features/audit")
        return {"status": "needs_input", "waiting_for": kind, "question": Question(kind, "Why?"), "folder_seen": folder}

    store(
        shop,
        {
            "paused": {"status": "paused", "feedback": "3 tests failed", "calls": 2, "cost_usd": 1.5},
            "gone": approval | {"calls": 1},
            "github": approval
            | {
                "cause": "forge_rule",
                "pull": PullRecord(7),
                "proposed": tips["github"],
                "pr_url": "https://git.test/7",
            },
            "moved": approval | {"proposed": "0" * 40, "pr_url": "http://git.test/8"},
            "audit": asks("audit") | {"audit": AuditRecord(["Finding: a test is skipped"], unaccepted=1)},
            "analysis": asks("analysis"),
            "$(id)": asks("answer"),
            "--force": {"status": "stopped"},
        },
    )
    LoopStore(shop.root).save(LoopState(loop_id="calm-owl-100", kind="iterate", status="failed", tripped="Stuck"))
    page = sections(report(shop))

    assert [command for command in commands(page["needs"]) if " reject " not in command] == [
        "ralph answer '$(id)'",
        *(f"ralph approve {name} --commit {tips[name][:12]}" for name in ("analysis", "audit")),
        "ralph show gone",
        f"ralph approve moved --commit {tips['moved'][:12]}",
        "ralph try moved",
        *("ralph logs paused", "ralph resume paused", "ralph resume -- --force", "ralph orchestrator"),
    ]
    for expected in ("Deep thought", "1 audit finding", "feature/gone is gone", "branch has moved", "3 tests failed"):
        assert expected in page["needs"]
    assert 'href="https://git.test/7"' in page["needs"] and 'href="http:' not in page["needs"]
    assert "at least $1.50" in page["cost"] and "gone 1 call unknown" in words(page["cost"])
    assert commands(page["loops"])[-1] == "ralph loop iterate --continue --reset-circuit"


def test_a_merge_by_hand_that_broke_the_base_comes_first_until_the_base_passes(shop):
    shop.add("FEAT-001-cart", status="Complete")
    shop.commit({"broken": "", "docs/features/FEAT-001-cart/tasks.md": "- [x] T1 One\n"})
    merge = shop.git("rev-parse", "main")
    failed = GateResult("test", False, 1, merge, "clean checkout")
    record = {"status": "complete", "merged": MergedPull(merge, merge), "gates": [failed], "planned": ["One", "Two"]}
    store(shop, {"FEAT-001-cart": record})
    shop.commit({"app.txt": "A fix, perhaps"})

    page = sections(report(shop))
    assert "Broke the base FEAT-001-cart" in words(page["needs"]) and f"FAILED at {merge[:8]}" in page["needs"]
    assert "Removed from tasks.md: Two" in page["landed"]

    journal = Journal(shop.root / ".ralph/events.jsonl", shop.root / ".ralph/activity.md")
    journal.emit("gate", None, "It passed", gate="test", commit=shop.git("rev-parse", "main"), passed=True)
    page = sections(report(shop))
    assert "Broke the base" not in page["needs"] and "failed on main, since mended" in page["landed"]


def test_two_hundred_approvals_make_a_small_page_and_none_is_offered_unseen(shop):
    names = [f"FEAT-{number:03}" for number in range(200)]
    rows = "".join(
        f"| {name} | A feature | Pending | P1 | {'-' if name == names[0] else names[0]} |\n" for name in names
    )
    shop.commit({INDEX: HEADER + rows} | {f"docs/features/{name}/spec.md": "# Spec\n" for name in names})
    tip = commit_on(shop, "work", {"big.txt": "a line\n" * 2000})
    with (shop.root / ".git/packed-refs").open("w") as refs:
        refs.writelines(f"{tip} refs/heads/feature/{name[5:]}\n" for name in names)
    gates = [GateResult("test", True, 1, tip, "worktree")]
    record = {"status": "waiting", "waiting_for": "approval", "proposed": tip}
    store(shop, dict.fromkeys(names, record | {"gates": gates}) | {names[1]: record})

    page = report(shop)
    offered = commands(sections(page)["needs"])
    assert len(page) < 1_000_000 and page.count("<circle") == 200
    assert page.count("+2000 \N{MINUS SIGN}0 (shortened)") == 40
    assert "ralph show FEAT-199" in offered and "ralph approve FEAT-199" not in page
    together = offered[-2].splitlines()
    assert len(together) == 39 and names[1] not in offered[-2]  # no gate ran on that one
