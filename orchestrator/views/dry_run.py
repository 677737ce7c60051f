"""What a run would do, in what order, and why."""

from feature_loop.backlog.features import chain_lengths
from feature_loop.backlog.index import NO_PRIORITY
from feature_loop.project.project import Project
from feature_loop.text import count, one_line
from orchestrator.board.scheduler import Plan
from orchestrator.board.snapshot import Snapshot


def describe_plan(project: Project, snapshot: Snapshot, plan: Plan, slots: int) -> str:
    chains = chain_lengths(snapshot.features)
    source = f"{project.config.index_path} on {project.base}"
    text = [f"{count(len(plan.taken), 'pending feature')} in {source}, {slots} at once:"]
    for number, name in enumerate(plan.taken, 1):
        feature, standing = snapshot.features[name], plan.standings[name]
        why = ["starts now" if name in plan.start else "starts when a slot is free"] if standing.ready else []
        why += ["running now"] if standing.status == "running" else []
        why += [f"priority P{feature.row.priority}"] if feature.row.priority != NO_PRIORITY else []
        why += [f"heads a chain of {count(chains[name], 'dependant')}"] if chains[name] else []
        text.append(
            f"{number:3}. {one_line(name)}  {one_line(feature.title, 60)}" + (f" ({', '.join(why)})" if why else "")
        )
        if standing.reason and not standing.ready:
            text.append(f"     {'Held back' if standing.faulty else 'Waits'}: {one_line(standing.reason, 1000)}")
    taken = set(plan.taken)
    left = [(name, s.reason) for name, s in plan.standings.items() if name not in taken and s.status != "complete"]
    text += [f"Not taken: {one_line(name)}. {one_line(reason or 'It was not asked for.')}" for name, reason in left]
    return "\n".join([*text, "Nothing was changed."])
