"""Notifications, as a server on loopback receives them."""

import signal

from tests.support.files import STREAMS
from tests.support.shop import until

A, B = "FEAT-001-a", "FEAT-002-b"


def test_a_question_arrives_once_and_bad_urls_harm_nothing(shop, inbox):
    shop.env["HOOK"] = f"{inbox.url}/fail/s3cret"
    shop.configure(notify=[f"{inbox.url}/hang/s3cret?rto=3600", "$HOOK", f"{inbox.url}/ok"])
    shop.add(A, title="Sign-in")
    shop.script(A, implement=r"printf 'Red or \033[31m<b>blue</b>, @everyone?\n\n<phase>NEEDS_INPUT</phase>'")

    run = shop.start("orchestrator")
    until(lambda: inbox.messages and inbox.hanging and "entry 2 failed" in (shop.root / "activity.md").read_text())
    run.send_signal(signal.SIGINT)
    output = shop.finish(run, code=130)

    title, body = inbox.messages[0]
    assert title == f"{A} has a question"
    assert body.startswith(f"{A}: Sign-in\n") and body.endswith(f"\nNext: ralph answer {A}")
    assert "Red or <b>blue</b>, @\u200beveryone?" in body
    assert "entry 1 did not answer in time" in output
    assert "s3cret" not in output + (shop.root / "activity.md").read_text()

    shop.configure(notify=[f"{inbox.url}/ok"])
    shop.add(B)
    shop.script(B, implement=f"cat {STREAMS / 'claude-no-credit.jsonl'}; exit 1")
    shop.run(code=1)

    later = [message for message in inbox.messages[1:] if message[0] != "the run was stopped"]
    assert [title for title, _ in later] == ["the provider refused, so the run has stopped"]
    assert all(part in later[0][1] for part in ("0 of 2 features complete", "Check the account", "To carry on: ralph"))


def test_a_run_that_cannot_notify_never_starts_and_a_red_base_is_told(shop, inbox, tmp_path):
    shop.add(A)
    shop.configure(notify=[f"{inbox.url}/ok", "nonsense://s3cret"])
    output = shop.run(code=64)
    assert "entry 2" in output and "s3cret" not in output

    (tmp_path / "apprise.py").write_text("raise ImportError")
    shop.env["PYTHONPATH"] = str(tmp_path)
    assert "ralph-feature-loop[notify]" in shop.run(code=64)
    assert not (shop.root / "feature-loop-state.json").exists()

    del shop.env["PYTHONPATH"]
    shop.configure(notify=[f"{inbox.url}/ok"])
    shop.commit({"broken": "it is"})
    shop.run(code=1)
    [(title, body)] = inbox.messages
    assert title == "the run has failed" and body.startswith("main is red before any work. The gate `test`")
