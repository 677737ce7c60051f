"""What a run would do, in what order, and why."""

from feature_loop.backlog.features import chain_lengths
from feature_loop.backlog.index import NO_PRIORITY
from feature_loop.project.project import Project
from feature_loop.text import count, one_line, some
from orchestrator.board.scheduler import Plan
from orchestrator.board.snapshot import Snapshot


def describe_plan(project: Project, snapshot: Snapshot, plan: Plan, slots: int) -> str:
    """List the features that a run would take, in order, and those that it would leave."""
    chains = chain_lengths(snapshot.features)
    source = f"{project.config.index_path} on {project.base}"
    text = [f"{count(len(plan.taken), 'pending feature')} in {source}, {slots} at once:"]
    for number, name in enumerate(plan.taken, 1):
        feature, standing = snapshot.features[name], plan.standings[name]
        why = []
        if standing.ready:
            why.append("starts now" if name in plan.start else "starts when a slot is free")
        if name in plan.parents:
            why.append(f"on the unlanded work of {some(list(plan.parents[name]))}")
        if standing.status == "running":
            why.append("running now")
        if feature.row.priority != NO_PRIORITY:
            why.append(f"priority P{feature.row.priority}")
        if chains[name]:
            why.append(f"heads a chain of {count(chains[name], 'dependant')}")
        aside = f" ({', '.join(why)})" if why else ""
        text.append(f"{number:3}. {one_line(name)}  {one_line(feature.title, 60)}{aside}")
        if standing.reason and not standing.ready:
            text.append(f"     {'Held back' if standing.faulty else 'Waits'}: {one_line(standing.reason, 1000)}")
        if notice := snapshot.notice(name):
            text.append(f"     Notice: {one_line(notice, 1000)}")
    taken = set(plan.taken)
    for name, standing in plan.standings.items():
        if name not in taken and standing.status != "complete":
            text.append(f"Not taken: {one_line(name)}. {one_line(standing.reason or 'It was not asked for.')}")
    if snapshot.stack and any(snapshot.unmet(name) for name in plan.taken):
        text.append("Each starts once its parents are built and tested, approved or not, and lands after them.")
    return "\n".join([*text, "Nothing was changed."])
