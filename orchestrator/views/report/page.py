"""Gathers the report's parts, and writes the page."""

from pathlib import Path

from feature_loop.backlog.features import chain_lengths
from feature_loop.errors import UsageError
from feature_loop.events import now
from feature_loop.project.project import Project
from feature_loop.store.journal import LARGEST_JOURNAL
from feature_loop.store.loop_state import LoopStore
from feature_loop.store.state import SCHEMA_VERSION
from feature_loop.text import one_line
from orchestrator.board.rows import look, rows_for
from orchestrator.board.scheduler import Policy
from orchestrator.views.loops import carry_on_commands
from orchestrator.views.plain import warn
from orchestrator.views.report.cost import add_up
from orchestrator.views.report.graph import draw_graph
from orchestrator.views.report.landed import landed_features
from orchestrator.views.report.markup import render
from orchestrator.views.report.needs import find_needs
from orchestrator.views.report.timeline import draw_timeline


def write_report(project: Project, output: Path | None) -> Path:
    page = build_page(project)
    file = (output or project.root / ".ralph" / "report.html").absolute()
    try:
        if output is None:
            project.hide_own_files()
            file.parent.mkdir(exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}. Name another file with -o.") from error
    return file


def build_page(project: Project) -> str:
    warnings: list[str] = []
    if damage := project.state.damage():
        warnings.append(f"{project.state.path.name} is damaged ({one_line(damage)}), so this shows only what git has.")
    snapshot, state, plan = look(project, Policy(slots=0), warnings.append)
    if state.schema_version > SCHEMA_VERSION:
        warnings.append(f"{project.state.path.name} is from a newer ralph, so this may be incomplete. Upgrade ralph.")
    loops = LoopStore(project.root).all(warnings.append)
    for message in warnings:
        warn(message)

    lines = rows_for(list(snapshot.features), snapshot, state, plan)
    events, moment = project.journal.recent(LARGEST_JOURNAL), now()
    landed = landed_features(project, lines, state, events)
    chains = chain_lengths(snapshot.features)
    needs = find_needs(project, sorted(lines, key=lambda line: -chains[line.id]), landed, snapshot.features)
    listed = {item.line.id for item in needs} | {item.line.id for item in landed}
    return render(
        project=project,
        state=state,
        moment=moment,
        warnings=warnings,
        lines=lines,
        needs=needs,
        landed=landed,
        others=[line for line in lines if line.id not in listed],
        timeline=draw_timeline(events, lines, moment),
        graph=draw_graph(snapshot.features, lines),
        cost=add_up(lines, loops[::-1]),
        loops=loops[::-1],
        carry_on=carry_on_commands(loops),
    )
