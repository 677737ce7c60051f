"""The pure parts: the timeline, the graph, the diff and the sums."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from feature_loop.events import Event
from feature_loop.store.record import AuditRecord
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.report.cost import add_up
from orchestrator.views.report.diff import shortened
from orchestrator.views.report.graph import draw_graph
from orchestrator.views.report.landed import marks_for
from orchestrator.views.report.timeline import draw_timeline
from tests.support.records import record_of

EVENING = datetime(2026, 1, 5, 22, tzinfo=UTC)


def row(name, status="complete", **record):
    return Row(name, name, Standing(status), record_of(**record))


def at(minute, kind, message="", feature="a", **facts):
    return Event(type=kind, time=EVENING + timedelta(minutes=minute), feature=feature, message=message, **facts)


def test_a_night_with_a_crash_and_a_long_wait_keeps_most_of_the_axis_for_work():
    events = [
        at(-9000, "started", feature="old"),
        at(-8990, "complete", feature="old"),
        at(0, "started"),
        at(5, "call", step="plan"),
        at(10, "signal", signal="BRANCH_COMPLETE"),
        at(20, "agent"),
        at(200, "info", features=1, feature=None),
        at(200, "call", step="fix"),
        at(220, "signal", signal="MERGE_WAITING"),
        at(220, "waiting", cause="approval"),
    ]
    timeline = draw_timeline(events, [row("old"), row("a", "waiting")], EVENING + timedelta(minutes=600))

    (track,) = timeline.tracks
    assert [(span.doing, (span.end - span.start) / 60) for span in track.spans] == [
        *(("interview", 5), ("plan", 5), ("implement", 10)),
        *(("paused", 180), ("implement", 20), ("you", 380)),
    ]
    assert [timeline.axis.place(span.end) for span in track.spans] == [11.25, 22.5, 45, 50, 95, 100]
    assert timeline.axis.time(50) == timeline.runs[0] and timeline.shortened


def test_events_without_fields_still_show_work_and_waits():
    events = [at(0, "started"), at(5, "call", "Call 2: plan"), at(20, "waiting", "It waits for your approval.")]

    (track,) = draw_timeline(events, [row("a", "waiting")], EVENING + timedelta(minutes=30)).tracks

    assert [span.doing for span in track.spans] == ["interview", "working", "waiting"]
    assert track.worked == 20 * 60


def test_an_audit_without_counts_is_not_called_clean_while_its_findings_stand():
    record = record_of(audit=AuditRecord(["Finding: a test is skipped"], warned=True))

    assert marks_for(record, "")[1] == ("bad", "audit findings")


def test_a_journal_with_no_work_in_it_breaks_nothing():
    later = EVENING + timedelta(hours=9)
    assert draw_timeline([at(0, "started"), at(0, "complete")], [row("a")], later) is None
    timeline = draw_timeline([at(0, "started"), at(0, "paused")], [row("a", "paused")], later)
    assert [timeline.axis.place(span.end) for span in timeline.tracks[0].spans] == [100]


def test_no_edge_runs_through_another_feature_and_a_cycle_is_drawn():
    requires = {"d": ("b", "c"), "a": (), "alone": (), "b": ("a",), "c": ("a",), "x": ("y",), "y": ("x",)}
    features = {name: SimpleNamespace(requires=needed) for name, needed in requires.items()}
    graph = draw_graph(features, list(map(row, requires)))

    assert [node.row.id for node in graph.nodes] == list("abcdxy") and len(graph.edges) == 6
    for needed, dependant in graph.edges:
        assert not [node for node in graph.nodes if node.x == needed.x and needed.y < node.y < dependant.y]


def test_a_long_graph_keeps_to_what_is_unfinished():
    features = {str(n): SimpleNamespace(requires=(str(n - 1),) if n else ()) for n in range(60)}
    graph = draw_graph(features, [row(name, "complete" if int(name) < 58 else "pending") for name in features])

    assert graph.pruned and [node.row.id for node in graph.nodes] == ["57", "58", "59"]


def test_a_long_file_does_not_crowd_out_the_next_and_every_cut_is_marked():
    def file(name, body):
        return f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n{body}"

    diff = shortened(file("lock", "+x\n" * 9000) + file("code", f"--- gone\n+{'y' * 500}\n"), "ralph show a")

    assert (diff.files, diff.added, diff.removed, diff.cut) == (2, 9001, 1, True)
    assert ("removed", "--- gone") in diff.rows and len(diff.rows) < 300
    assert [text.split()[1] for style, text in diff.rows if style == "cut"] == ["8751", "101"]


def test_an_unknown_cost_is_never_nothing():
    def total(*records):
        return add_up([row("a", calls=1, **record) for record in records], []).total

    assert total({}) == total({}, {"cost_usd": 0}) == "unknown"
    assert total({"cost_usd": 2}, {}) == total({"cost_usd": 2, "charged_usd": 7}) == "at least $2.00"
    assert total({"cost_usd": 2, "charged_usd": 2}, {"cost_usd": 0}) == "$2.00"
