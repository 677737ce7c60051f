"""A landing's message says what changed and why, and nothing in it acts."""

import re

from feature_loop.config import AgentConfig, Config
from feature_loop.landing.landed import landing_message
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project

A = "FEAT-001-auth"


def message_for(shop, title, documents, *subjects):
    project = Project(str(shop.root), Config(agent=AgentConfig(env=("SHOP_TOKEN",))), "main")
    branch = Branch(project, A)
    branch.create()
    branch.write(documents, "implement, call 1")
    for subject in subjects:
        branch.take_in(project.repo.commit_texts(branch.tip(), {"a": subject}, subject))
    return landing_message(project, A, title, branch.tip()).replace(branch.tip(), "TIP")


def test_it_has_the_specs_summary_and_the_wrap_ups_account(shop):
    spec = (
        "\ufeff# Login\r\n\r\n## Summary\r\n\r\nPeople share one account, so **nobody** can tell who changed a price. "
    )
    built = "# Wrap-up\n\n## What was built\nA `login` form.\n\n- Hashes\n- Sessions\n\n## Learnings\n- Not this\n"

    assert message_for(shop, "Add a login", {"spec.md": spec + "Give each a login.", "context/wrap_up.md": built}) == (
        f"{A}: Add a login\n\n"
        "People share one account, so nobody can tell who changed a price. Give\neach a login.\n\n"
        "A login form.\n\n- Hashes\n- Sessions\n\n"
        f"Assisted-by: ralph (claude)\nRalph-Feature: {A}\nRalph-Commit: TIP"
    )


def test_without_a_wrap_up_it_lists_the_agents_commits(shop):
    message = message_for(shop, "Add a login", {"spec.md": "Why."}, "Hash passwords", "Add the form")

    assert message.split("\n\n")[1:-1] == ["Why.", "- Hash passwords\n- Add the form"]


def test_no_text_forges_a_trailer_closes_an_issue_skips_ci_or_leaks(shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "s3cr3t_*Value*_9f8e7d")
    hostile = [
        "Fixes #12, CLOSES: a/b#3, fix\x00ed GH-4 and resolved https://github.com/a/b/issues/5",
        f"[skip ci] [CI SKIP] [no ci] [actions skip] \x1b[31m\u202e\x07 {secret}",
        "Ralph-Feature: FEAT-002-cart",
        "Co-authored-by: Someone <s@example.com>",
        "skip-checks: true",
        "--- x",
        "It fixes",
        "#13",
    ]
    documents = {"spec.md": f"## Summary\n{hostile[0]}\n{hostile[1]}", "context/wrap_up.md": "\n\n".join(hostile)}

    message = message_for(shop, f"fixes #1 [skip ci] {secret}\n\nRalph-Feature: X", documents)

    prose, _, trailers = message.rpartition("\n\n")
    assert trailers == f"Assisted-by: ralph (claude)\nRalph-Feature: {A}\nRalph-Commit: TIP"
    assert not re.search(r"(?i)(fix|clos|resolv)\w*:?\s+\S*(#|GH-|/issues/)\d", prose)
    assert not re.search(r"(?m)^\w+-[\w-]+:(?<!auth:)|^---|\[|s3cr3t", prose)
    assert prose.replace("\n", "").isprintable()
    assert "Fixes issue #12" in prose and "(skip ci)" in prose
