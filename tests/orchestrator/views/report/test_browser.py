"""The page in a real Chromium, from a server on loopback that notes every request."""

import os
import re
import shutil
import subprocess
import threading
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from feature_loop.events import Event, now
from feature_loop.store.loop_state import LoopState, LoopStore
from tests.orchestrator.views.report.pages import commit_on, report, sections, store, words

BROWSER = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--enable-logging=stderr", "--dump-dom"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)
MARKUP = "<script>document.title='ran'</script><img src=/loaded>"
HOSTILE = f'"></title></svg></pre>{MARKUP} ![a](/loaded) [b](/linked) {{{{ 7 * 7 }}}} \x1b[31m'


@pytest.fixture
def site(shop):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=shop.root / ".ralph")) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.browser
@pytest.mark.skipif(not BROWSER, reason="needs Chromium: run .ci/install-browser")
def test_hostile_text_stays_text_and_the_policy_would_stop_it_anyway(shop, site, tmp_path):
    address, asked = site
    title = f"`{HOSTILE}`"  # or the index would take it for Markdown of its own
    shop.add("FEAT-001", title=title, spec=f"# Spec\n\n## Summary\n\n{HOSTILE}\n")
    shop.add("FEAT-002", title=title, needs="FEAT-001")
    tip = commit_on(shop, "feature/001", {"app.txt": HOSTILE})
    waits = {"status": "waiting", "waiting_for": "approval", "proposed": tip, "calls": 1}
    store(shop, {"FEAT-001": waits | {"summary": HOSTILE, "pr_url": "javascript:document.title='ran'"}})
    LoopStore(shop.root).save(LoopState(loop_id="calm-owl-100", kind="run", task=HOSTILE, skipped=[HOSTILE]))
    started = Event(type="started", time=now() - timedelta(hours=1), feature="FEAT-001", message=HOSTILE)
    (shop.root / ".ralph/events.jsonl").write_bytes(msgspec.json.encode(started))
    (shop.root / ".ralph/forged.html").write_text(report(shop).replace("<main>", f"<main>{MARKUP}"))

    def visit(page):
        command = [BROWSER, *FLAGS, f"--user-data-dir={tmp_path / page}", f"{address}/{page}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)

    shown = visit("report.html")
    assert list(sections(shown.stdout)) == ["needs", "landed", "others", "timeline", "graph", "cost", "loops"]
    for name in ("needs", "others", "graph", "loops"):
        assert MARKUP in words(sections(shown.stdout)[name])
    assert not re.search(r'<script|<img|href="[^#]|\x1b', re.sub(r'title="[^"]*"', "", shown.stdout))
    assert "{{ 7 * 7 }}" in shown.stdout
    assert "Content Security Policy" not in shown.stderr  # so its own style sheet was let in

    forged = visit("forged.html")
    assert "Content Security Policy" in forged.stderr and "<title>ran" not in forged.stdout
    assert set(asked) - {"/favicon.ico"} == {"/report.html", "/forged.html"}
