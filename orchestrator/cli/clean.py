from typing import Annotated

from typer import Option

from feature_loop.errors import ExitCode
from feature_loop.text import one_line


def clean(
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be removed, and remove nothing.")] = False,
) -> int:
    """List leftovers, and remove what has safely landed."""
    from orchestrator.run.clean import Sweep
    from orchestrator.start.load_project import open_project
    from orchestrator.views.plain import warn

    project = open_project()
    project.state.refuse_newer()
    # All the work comes before any output, so that a pager cannot stall it with a lock held.
    leftovers = list(Sweep(project, dry_run, warn).run())
    removed = "Would remove" if dry_run else "Removed"
    for item in leftovers:
        verb = removed if item.goes else "Kept"
        print(one_line(f"{verb} {item.kind} {item.name}: {item.why}", 1000))
    gone = sum(item.goes for item in leftovers)
    total = f"{gone} {'to remove' if dry_run else 'removed'}, {len(leftovers) - gone} kept."
    print(total if leftovers else "Nothing is left over.")
    return ExitCode.FAILED if any(item.failed for item in leftovers) else ExitCode.OK
