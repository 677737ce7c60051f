"""The table of what was shown opens each view of a feature, and says the same in all."""

import json

from feature_loop.config import load_config
from feature_loop.forges.base import Proposal
from feature_loop.forges.github.body import pull_body
from feature_loop.landing.proposal import describe
from feature_loop.project.project import Project
from feature_loop.store.proof import Proof, ProofFinding, ProofRecord, Reply
from feature_loop.store.record import CriterionVerdict, GateResult, ReviewRecord
from tests.orchestrator.views.report.pages import commit_on, report, sections, store, words

A = "FEAT-001"
HOSTILE = "<img src=x> | @team \x1b[2J\n## Gates"


def waiting_with_proof(shop):
    shop.add(A, title="Free shipping from 60.00")
    tip = commit_on(shop, "feature/001", {"app.txt": "built"})
    changed = ProofFinding("behaviour", "test_free", "t.py", "The old test `test_free` fails on the new code.", "k1")
    unnoticed = ProofFinding("unnoticed", "log", "a.py", "The function `log` can be emptied, and no test fails.", "k2")
    result = Proof([changed, unnoticed], 41, ["test_limit"], ["a.py::shipping"], [], ["The functions in b.rb: Ruby."])
    replies = {"k1": Reply("The spec raises the limit.", "reviewer", "It says 60.00."), "k2": Reply(HOSTILE)}
    verdicts = [CriterionVerdict("An order of 60.00 ships free.", "met", "Ran `shipping(6000)`, and got 0.")]
    record = {
        "status": "waiting",
        "waiting_for": "approval",
        "proposed": tip,
        "gates": [GateResult("test", True, 1, tip, "worktree")],
        "proof": ProofRecord(result, result.findings, replies),
        "review": ReviewRecord(verdicts=verdicts),
    }
    store(shop, {A: record})


def test_show_the_report_the_pull_request_and_the_json_agree(shop):
    waiting_with_proof(shop)
    project = Project(str(shop.root), load_config(shop.root), "main")

    shown, page = shop.ralph("show", A), sections(report(shop))["needs"]
    body = pull_body(Proposal(A, "", describe(project, A, "", project.state.read_feature(A))))

    table = shown.split("\n## ")[1]
    assert table.startswith("Proof\n") and max(map(len, table.splitlines())) <= 80
    assert "\x1b" not in shown and shown.count("\n## Gates") == body.count("\n## Gates") == 1
    assert "<img" not in page + body and "@team" not in body and "1 open finding" in page
    for view in (" ".join(table.split()), words(page.partition("</table>")[0]), body.split("\n## ")[1]):
        for expected in ("ships free.", "and got 0.", "accepts that: It says 60.00.", "can be emptied", "b.rb: Ruby."):
            assert expected in view
    status = json.loads(shop.ralph("status", "--json"))["features"][A]
    assert [(found["subject"], found["accepted_by"]) for found in status["findings"]] == [
        ("test_free", "reviewer"),
        ("log", None),
    ]
    assert (status["proof"]["old_tests"], status["criteria"][0]["state"]) == (41, "met")

    shop.git("checkout", "-q", "feature/001")
    shop.commit({"app.txt": "edited by hand"})
    shop.git("checkout", "-q", "main")
    shop.configure(base="main")
    assert "## Proof\n\nx Outdated" in shop.ralph("show", A)
