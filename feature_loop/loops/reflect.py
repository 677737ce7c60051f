"""`reflect`: looks back on a run, and keeps what later prompts should know."""

from feature_loop.backlog.learnings import extract_learnings
from feature_loop.events import Event
from feature_loop.loops.loop import Loop
from feature_loop.project.project import LEARNINGS_FILE, Project
from feature_loop.store.loop_state import LoopStore
from feature_loop.text import clip, count


def last_run(project: Project, own: str | None = None) -> list[Event]:
    """Return the events of the loop `own`; or else of the loop, or the run of features, that did something last."""
    loops = {state.loop_id: state for state in LoopStore(project.root).all()}
    events = [e for e in project.journal.recent() if e.feature and e.type != "agent"]
    events = [e for e in events if e.feature not in loops or loops[e.feature].kind != "reflect"]
    name = own or (events[-1].feature if events else None)
    if name in loops:
        return [event for event in events if event.feature == name]
    features = project.state.read().ledger.features
    return [event for event in events if event.feature in features]


def run(loop: Loop) -> str | None:
    """Have the agent reflect, and keep its learnings. Returns what went wrong, if anything."""
    events = last_run(loop.project, None if loop.state.kind == "reflect" else loop.name)
    history = "\n".join(f"{event.time:%H:%M:%S} {event.feature} [{event.type}] {event.message}" for event in events)
    outcome = loop.ask("reflect", history=clip(history, 30_000)).outcome
    if outcome.error:
        return outcome.error
    loop.store.write(loop.name, "reflection.md", outcome.final_message)
    learnings = extract_learnings(outcome.final_message)
    if learnings:
        loop.project.add_reflections(loop.name, learnings)
    loop.emit("signal", f"Kept {count(len(learnings), 'learning')} in {LEARNINGS_FILE}")
    for learning in learnings:
        loop.emit("info", learning)
    return None
