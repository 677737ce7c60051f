"""A state file that is missing, damaged, old or new, or that cannot be written."""

import json
import resource
import shutil
import subprocess
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.errors import UsageError
from feature_loop.store.state import State
from feature_loop.store.state_file import STATE_FILE, StateFile
from tests.support.files import DATA

A = "FEAT-001-auth"
VERSION_1 = DATA / "state-v1.json"  # from a real run; never edit it
UNVERSIONED = """
{"orchestrator": {"status": "running", "started_at": "2026-01-23T14:15:00", "max_parallel": 3, "pid": 100},
 "features": {"FEAT-001-auth": {"status": "running", "waiting_for": null, "reason": null, "pr_url": null,
   "phase": "implement", "iterations": 5, "failures": 0, "cost_usd": 0.42, "branch": "feature/001-auth",
   "worktree": "../shop-FEAT-001-auth-loop", "pid": 101,
   "started_at": "2026-01-23T14:15:00+01:00", "updated_at": "2026-01-23T14:20:00.123456"}},
 "completed": ["FEAT-000-setup"], "failed": ["FEAT-009-old"]}
"""


def rewrite(file):
    with file.edit():
        pass
    return json.loads(file.path.read_text())


def test_a_missing_file_is_empty_and_each_damaged_one_is_set_aside(tmp_path):
    warnings = []
    file = StateFile(tmp_path, warnings.append)
    assert (file.read(), file.damage(), file.path.exists()) == (State(), None, False)

    damaged = [b"", b'{"feat', b"\xff\0", b"[]", b"null", b'{"features": []}', b'{"schema_version": "one"}']
    damaged += [b'{"schema_version": 1, "features": {"A": {"status": "napping"}}}', b'{"a":' + b"[" * 100_000]
    for content in damaged:
        file.copy.unlink(missing_ok=True)
        file.path.write_bytes(content)
        assert file.read() == State() and file.damage()
        assert rewrite(file)["schema_version"] == 1

    assert sorted(path.read_bytes() for path in tmp_path.glob(".ralph/state-damaged-*")) == sorted(damaged)
    assert len(warnings) == len(damaged)


def test_an_unversioned_file_is_read_whole(shop):
    shop.add(A)
    shop.write({STATE_FILE: UNVERSIONED})

    shown, written = json.loads(shop.ralph("status", "--json")), rewrite(StateFile(shop.root))

    assert shown["features"][A]["status"] == "stopped"  # its process is long dead
    for document in (shown, written):
        record = document["features"][A]
        assert (document["completed"], document["failed"]) == (["FEAT-000-setup"], ["FEAT-009-old"])
        assert (document["schema_version"], record["cost_usd"], record["iterations"]) == (1, 0.42, 5)
        assert record["started_at"] == "2026-01-23T14:15:00+01:00"
        assert datetime.fromisoformat(record["updated_at"]).tzinfo
        assert datetime.fromisoformat(document["orchestrator"]["started_at"]).tzinfo


def test_a_newer_file_is_shown_and_never_written(shop):
    shop.add(A)
    record = {"status": "napping", "phase": "deploy", "cost_usd": 1.5, "gates": 7, "started_at": "2030-01-01T00:00:00Z"}
    newer = json.dumps({"schema_version": 2, "orchestrator": {"status": "odd"}, "features": {A: record}, "queue": {}})
    shop.write({STATE_FILE: newer})

    shown, page = shop.status(A), shop.ralph("status")

    assert (shown["status"], shown["phase"], shown["cost_usd"]) == ("napping", "deploy", 1.5)
    assert "status `napping`, phase `deploy`" in page and "$1.50" in page and "interview" not in page
    assert "Upgrade ralph" in shop.run(code=64)
    with pytest.raises(UsageError):
        rewrite(StateFile(shop.root))
    assert (shop.root / STATE_FILE).read_text() == newer


def test_a_write_that_fails_leaves_the_old_state(shop):
    shop.add(A)
    shutil.copy(VERSION_1, shop.root / STATE_FILE)

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    env = shop.env | {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would cut those short too
    command = ["ralph", "orchestrator", "--no-wait"]
    done = subprocess.run(command, cwd=shop.root, env=env, preexec_fn=fill_the_disk, capture_output=True, text=True)

    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"{STATE_FILE}: File too large. The earlier state is intact." in done.stderr
    assert (shop.root / STATE_FILE).read_bytes() == VERSION_1.read_bytes()
    assert not (shop.root / ".ralph/state.tmp").exists()


def test_an_edit_that_changes_nothing_does_not_write(tmp_path):
    file = StateFile(tmp_path)
    with file.edit_feature(A) as record:
        record.reason = "caf\udce9"
    rewrite(file)  # a default of 0 is read back as 0.0
    written = file.path.stat().st_ino

    rewrite(file)

    assert file.path.stat().st_ino == written
    assert '"reason": "caf?"' in file.path.read_text()


AWKWARD = st.sampled_from([A, "FEAT-001", "features", "ledger", 'a": {},', '\n  "ledger": ', "é\\", ","])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(AWKWARD, AWKWARD, st.sampled_from(["pending", "complete", "paused"]), st.booleans())))
def test_each_record_and_its_work_are_read_as_they_were_written(tmp_path_factory, steps):
    file, expected = StateFile(tmp_path_factory.mktemp("state")), {}
    for name, text, status, reformatted in steps:
        with file.edit_feature(name) as record:
            record.status, record.reason, record.work.verified_key = status, text, text
        expected[name] = status, text, text
        stored = json.loads(file.path.read_text())
        if reformatted:  # by a person's editor
            file.path.write_text(json.dumps(stored, indent=4))
        assert {name: (r["status"], r["reason"], r["examined"]) for name, r in stored["features"].items()} == expected
        assert {name: (r.status, r.reason, r.work.verified_key) for name, r in file.read().features.items()} == expected


def test_a_file_from_version_1_opens_whole(tmp_path):
    def assert_kept(old, new):
        if isinstance(old, dict | list):
            for key in old if isinstance(old, dict) else range(len(old)):
                assert_kept(old[key], new[key])
        else:
            assert new == old

    shutil.copy(VERSION_1, tmp_path / STATE_FILE)
    saved = json.loads(VERSION_1.read_text())
    del saved["schema_version"]

    assert_kept(saved, rewrite(StateFile(tmp_path)))
