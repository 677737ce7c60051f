import json
import re

import pytest

from feature_loop.backlog.documents import is_blank
from feature_loop.backlog.features import read_requirements
from feature_loop.backlog.index import parse_index
from tests.support.shop import INDEX

FEATURES = "docs/features"


def rows(shop):
    return [(row.id, row.title, row.status, row.depends_on) for row in parse_index((shop.root / INDEX).read_text())]


def test_a_title_becomes_a_row_in_the_files_own_style_and_a_blank_spec(shop):
    old = "\ufeff| ID | Name | Estado |\r\n|---|---|---|\r\n| PROJ-9 | Uno | Pendiente |\r\n\r\nNotes\r\n".encode()
    (shop.root / INDEX).write_bytes(old)
    shop.write({f"{FEATURES}/_template/spec.md": "# FEAT-XXX: [Title]\n\n_[What FEAT-XXX is for]_\n"})
    title = "Café | ../$(touch x) [red] {{ 1 }}"

    output = shop.ralph("new", title)

    feature = "PROJ-10-cafe-touch-x-red-1"
    lines = (shop.root / INDEX).read_bytes().splitlines(keepends=True)
    assert b"".join(lines[:3] + lines[4:]) == old
    assert lines[3].endswith(b"| Pendiente |\r\n")
    assert rows(shop)[1] == (feature, title, "pending", ())
    spec = (shop.root / FEATURES / feature / "spec.md").read_text()
    assert spec == f"# {feature}: {title}\n\n_[What {feature} is for]_\n"
    assert is_blank(spec)
    assert "git commit" in output


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ((), "Give one of"),
        (("A", "--from", "app.txt"), "Give one of"),
        (("--from", "nothing.md"), "cannot be read"),
        (("--from", "docs"), "holds no folder with a spec.md"),
    ],
)
def test_bad_input_adds_nothing(shop, args, complaint):
    assert complaint in shop.ralph("new", *args, code=64)
    assert shop.git("status", "--porcelain") == ""


def test_the_agent_splits_a_document_and_a_bad_split_is_asked_for_again(shop):
    def reply(needs):
        features = [
            {"title": "Sign in", "spec": "Let people in."},
            {"title": "Sign out", "spec": "Out.", "depends_on": needs},
        ]
        return f"<features>{json.dumps({'features': features})}</features>"

    (shop.out / "1").write_text(reply([2]))
    (shop.out / "2").write_text(reply([1]))
    script = f'cat >"{shop.out}/prompt"; echo stray >app.txt; cat "{shop.out}/$RALPH_ITERATION"'
    shop.configure(agent={"name": "command", "command": ["sh", "-c", script]})
    (shop.out / "needs.md").write_bytes(b"\xef\xbb\xbfPeople sign in\r\nand out.\r\n")

    shop.ralph("new", "--from", str(shop.out / "needs.md"))

    assert rows(shop) == [
        ("FEAT-001-sign-in", "Sign in", "pending", ()),
        ("FEAT-002-sign-out", "Sign out", "pending", ("FEAT-001-sign-in",)),
    ]
    for feature in ("FEAT-001-sign-in", "FEAT-002-sign-out"):
        assert (shop.root / FEATURES / feature / "spec.md").read_text().endswith("\n> People sign in\n> and out.\n")
    prompt = (shop.out / "prompt").read_text()
    assert "People sign in\nand out." in prompt
    assert "feature 2 depends on one that does not come before it" in prompt
    assert shop.git("status", "--porcelain", "app.txt") == ""
    assert len(shop.git("worktree", "list").splitlines()) == 1


def test_a_split_stops_at_its_budget_and_says_so(shop):
    result = {"type": "result", "subtype": "success", "is_error": False, "result": "Hm", "total_cost_usd": 0.6}
    (shop.out / "claude").write_text(f"""#!/bin/sh\necho "$@" >>"{shop.out}/argv"; echo '{json.dumps(result)}'""")

    assert "budget of $1.00 is spent" in shop.ralph("new", "--from", "app.txt", "--budget", "1", code=1)
    assert re.findall(r"--max-budget-usd=(\S+)", (shop.out / "argv").read_text())[1:] == ["0.4"]


def test_spec_kit_and_kiro_folders_are_taken_in_once_and_built_from_their_own_tasks(shop):
    shop.commit(
        {
            "specs/001-auth/spec.md": "# Feature Specification: User Auth\n\nLet people in.\n",
            "specs/001-auth/plan.md": "# Plan\n\nUse sessions.\n",
            "specs/001-auth/tasks.md": "- [x] T001 Start\n- [ ] T002 [P] Finish\n",
            "specs/001-auth/contracts/api.yaml": "paths: {}\n",
            "specs/002-old/spec.md": "# Old\n",
            "specs/002-old/tasks.md": "- [X] T001 Start\n",
            ".kiro/specs/date-range/requirements.md": "# Requirements Document\n\nPick dates.\n",
        }
    )

    assert "Left out 002-old: marked done" in shop.ralph("new", "--from", ".")
    assert "Nothing was added" in shop.ralph("new", "--from", ".kiro/specs")

    assert [row[:2] for row in rows(shop)] == [
        ("FEAT-001-user-auth", "User Auth"),
        ("FEAT-002-date-range", "Date range"),
    ]
    assert (shop.root / FEATURES / "FEAT-001-user-auth/contracts/api.yaml").exists()
    shop.git("add", "-A")
    shop.git("commit", "-qm", "Take them in")
    shop.run("--only", "FEAT-001")
    assert shop.steps("FEAT-001-user-auth") == ["interview", "analysis", "implement", "wrapup"]


def test_a_feature_may_be_one_file_with_a_status_in_the_teams_own_words(shop):
    index = "\ufeff| Feature | Status |\r\n|---|---|\r\n| [Dark mode](dark-mode.md) | Cooking |\r\n| Old | Eaten |\r\n"
    shop.commit({INDEX: index, f"{FEATURES}/dark-mode.md": "\ufeff# Dark mode\r\n\r\nMake it dark.\r\n"})
    assert "`statuses`" in shop.run(code=64)
    shop.configure(statuses={"cooking": "pending", "Eaten": "complete"})
    shop.write({f"{FEATURES}/dark-mode.md": "# Dark mode\n\nMake it very dark.\n"})
    assert f"git add -- {FEATURES}/dark-mode.md" in shop.run(code=2)
    shop.git("commit", "-qam", "Darker")

    shop.run()

    assert "Make it very dark." in shop.prompts("dark-mode")[0]
    assert (shop.root / INDEX).read_bytes() == index.replace("Cooking", "Eaten").encode()
    assert (shop.root / FEATURES / "dark-mode.md").read_text() == "# Dark mode\n\nMake it very dark.\n"
    assert shop.git("for-each-ref", "refs/ralph") == ""


def test_an_index_with_no_column_for_dependencies_loses_none(shop):
    shop.commit({INDEX: "| ID | Status |\n|---|---|\n| PROJ-1 | Abgeschlossen |\n"})
    features = [{"title": "In", "spec": "In."}, {"title": "Out", "spec": "Out.", "depends_on": [1]}]
    reply = f"<features>{json.dumps({'features': features})}</features>"
    shop.configure(agent={"name": "command", "command": ["echo", reply]})

    shop.ralph("new", "--from", "app.txt")

    assert (shop.root / INDEX).read_text().endswith("(./PROJ-3-out/) | Offen |\n")
    assert read_requirements((shop.root / FEATURES / "PROJ-3-out/spec.md").read_text()) == ["PROJ-2-in"]


def test_a_document_saved_as_utf16_is_named_and_not_taken_for_blank(shop):
    shop.add("FEAT-001-cart")
    tasks, index = shop.root / FEATURES / "FEAT-001-cart/tasks.md", shop.root / INDEX
    tasks.write_bytes(tasks.read_text().encode("utf-16"))
    shop.git("commit", "-qam", "Saved on Windows")

    assert "tasks.md is UTF-16" in shop.run("--allow-red-base", code=1)
    assert shop.steps("FEAT-001-cart") == []

    index.write_bytes(index.read_text().encode("utf-16"))
    assert "is not UTF-8" in shop.ralph("new", "Pay", code=64)
