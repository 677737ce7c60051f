"""Which claims a run wants, how they reach origin, and which of two features keeps a number."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from feature_loop.backlog.features import build_backlog
from feature_loop.backlog.index import parse_index
from feature_loop.errors import UsageError
from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.store.record import FeatureRecord, Work
from feature_loop.store.state import QueueEntry, State
from orchestrator.board import claims
from orchestrator.board.claims import LASTS_SECONDS, Claim, ClaimList, Team
from orchestrator.board.clashes import find_clashes
from orchestrator.board.snapshot import Snapshot
from orchestrator.run.claiming import revised
from tests.orchestrator.views.dashboard.driving import project_at
from tests.support.shop import HEADER
from tests.support.signing import strict_remote

NOW = 10 * LASTS_SECONDS
FRESH = Claim("me", "Owner", NOW)
A, CSV, PDF = "FEAT-001-a", "FEAT-007-csv", "FEAT-007-pdf"


def backlog(*names, complete=(), row_id=None, folders=None):
    rows = (f"| [{row_id or n}](./{n}/) | T | {'Complete' if n in complete else 'Pending'} | P1 | - |\n" for n in names)
    return build_backlog(parse_index(HEADER + "".join(rows)), folders or names, {}, "docs/features")


def wanted(claim, record, preparing=False, queue=(), on_origin=()):
    snapshot = Snapshot("base", backlog(A), team=Team("me", "commit", ClaimList({A: claim}), dict(on_origin)))
    state = State(features={A: record} if record else {}, queue=list(queue))
    return revised(snapshot, state, (), preparing, FRESH).get(A)


def test_a_claim_is_kept_only_for_work_that_was_paid_for():
    planned = FeatureRecord(calls=1, work=Work(phase="plan"))

    assert wanted(Claim("me", "Owner", NOW - 86400), planned) == FRESH
    assert wanted(FRESH, planned, preparing=True) is None
    assert wanted(FRESH, FeatureRecord("paused", cause="budget_spent")) is None
    assert wanted(FRESH, None) == FRESH  # last night's, on a new disk


def test_a_claim_is_marked_as_landing_only_while_it_is_in_the_queue():
    built = FeatureRecord("waiting", calls=1, work=Work(phase="merge", proposed="tip"))
    landing = wanted(FRESH, built, queue=[QueueEntry(A, "tip", "T")])

    assert landing.landing and wanted(landing, built) == FRESH


def test_a_landed_claim_ends_by_being_pushed_and_not_by_age():
    old = Claim("mate", "Mate", 0, landing=True)

    assert wanted(old, None) == old
    assert wanted(old, None, on_origin=backlog(A, complete=[A])) is None
    assert wanted(Claim("mate", "Mate", 0), None) is None


def test_only_what_is_about_to_start_is_claimed():
    names = [f"FEAT-{number}-x" for number in range(500)]
    snapshot = Snapshot("base", backlog(*names), team=Team("me"))

    assert list(revised(snapshot, State(), names[:3], False, FRESH)) == names[:3]


@pytest.mark.parametrize(
    ("features", "begun", "team", "expected"),
    [
        (backlog(CSV, PDF), (), Team(), {PDF}),
        (backlog(CSV, PDF, row_id="FEAT-007"), (), Team(), {PDF}),
        (backlog(CSV, PDF), [PDF], Team(), {CSV}),
        (backlog(CSV, PDF), [CSV, PDF], Team(), set()),
        (backlog(CSV, PDF, complete=[PDF]), (), Team(), {CSV}),
        (backlog(CSV, PDF), (), Team(backlog=backlog(PDF)), {CSV}),
        (backlog(CSV), (), Team(backlog=backlog(PDF)), {CSV}),
        (backlog(CSV), (), Team(backlog=backlog(PDF), common=backlog(PDF)), set()),  # renamed here
        (backlog(CSV), (), Team(backlog=backlog(PDF), common=backlog(CSV)), set()),  # renamed there
        (backlog("2026-01-15-a", "2026-02-01-b", "BUG-1-a", "FEAT-1-a", "FEAT-1b-a"), (), Team(), set()),
    ],
)
def test_which_feature_must_take_another_number(features, begun, team, expected):
    clashes = find_clashes(features, list(features), begun, team)

    assert {name for name, clash in clashes.items() if clash.gives_way} == expected
    assert all(clashes[name].message.endswith(f"ralph renumber {name}") for name in expected)


def test_two_rows_with_one_id_both_give_the_cure():
    clashes = find_clashes(backlog(CSV, PDF, row_id="FEAT-007"), [CSV, PDF], (), Team())

    assert clashes[CSV].message == clashes[PDF].message


@pytest.mark.parametrize("row", [CSV, "FEAT-007"])
def test_a_second_folder_with_no_row_is_named(row):
    clash = find_clashes(backlog(row, folders=[CSV, PDF]), [CSV, PDF], (), Team())[row]

    assert CSV in clash.message and clash.message.endswith(f"ralph renumber {PDF}") and not clash.gives_way


def test_the_list_is_signed_and_replaces_only_the_one_that_was_read(shop, keys):
    shop.configure(claims=True)
    strict_remote(shop)
    keys.use_ssh()
    project = project_at(shop.root)
    empty = claims.read_team(project)

    assert claims.replace_list(project, empty, ClaimList({A: FRESH}))
    assert not claims.replace_list(project, empty, ClaimList({PDF: FRESH}))
    assert claims.read_team(project).listed.claims == {A: FRESH}


@pytest.mark.parametrize(
    "text",
    ["<<<<<<<", " " * (LARGEST_DOCUMENT + 1), "{}".encode("utf-16"), '{"x":' + "[" * 100_000, None],
    ids=["no JSON", "huge", "UTF-16", "deep", "no commit"],
)
def test_a_damaged_list_counts_as_empty_and_is_replaced(shop, tmp_path, text):
    shop.configure(claims=True)
    shop.git("init", "-q", "--bare", str(tmp_path / "origin"))
    shop.git("remote", "add", "origin", str(tmp_path / "origin"))
    (shop.root / "claims.json").write_bytes(text.encode() if isinstance(text, str) else text or b"")
    shop.git("add", "claims.json")
    shop.git("commit", "-qm", "Damage")
    damaged = shop.git("rev-parse", "HEAD" if text else "HEAD:claims.json")
    shop.git("push", "-q", "origin", f"{damaged}:{claims.REF}")
    project = project_at(shop.root)
    claims.fetch(project)

    assert claims.read_team(project).listed == ClaimList()
    assert claims.take_over(project, A, False, NOW) == f"{A} is this clone's."


def test_one_damaged_entry_leaves_the_other_claims_in_force():
    good = '{"clone": "mate", "who": "Mate", "renewed": 1, "landing": true}'
    text = f'{{"claims": {{"{A}": {good}, "{CSV}": {{"renewed": -1}}}}, "newest_id": "{PDF}"}}'

    assert claims.parse_list(text) == ClaimList({A: Claim("mate", "Mate", 1, landing=True)}, PDF)


def test_a_remote_that_is_pushed_to_in_one_place_and_fetched_from_another_is_found_out(shop, tmp_path):
    shop.configure(claims=True)
    shop.git("init", "-q", "--bare", str(tmp_path / "fork"))
    shop.git("remote", "add", "origin", str(shop.root))
    shop.git("config", "remote.origin.pushurl", str(tmp_path / "fork"))

    with pytest.raises(UsageError, match="does not give them back"):
        claims.check_origin(project_at(shop.root), pushing=True)


def test_a_view_does_not_wait_as_long_as_a_run_for_a_silent_remote(shop, monkeypatch):
    shop.configure(claims=True)
    shop.git("remote", "add", "origin", str(shop.root))
    shop.git("config", "remote.origin.uploadpack", "sleep 100; :")
    monkeypatch.setattr(claims, "_GLANCE_SECONDS", 0.2)
    warnings = []

    claims.fetch_for_view(project_at(shop.root), warnings.append)
    assert warnings == ["The claims are shown as they were last read. `git fetch` gave no answer in 0.2 seconds."]


def test_a_remote_that_wants_a_password_opens_no_window(shop, monkeypatch):
    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    window = shop.out / "window"
    window.write_text('#!/bin/sh\ntouch "$0.opened"\n')
    window.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(window))
    shop.configure(claims=True)
    with HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shop.git("remote", "add", "origin", f"http://127.0.0.1:{server.server_port}/shop.git")
        with pytest.raises(UsageError, match="Mend the login"):
            claims.fetch_for_run(project_at(shop.root))
        server.shutdown()

    assert not window.with_suffix(".opened").exists()
