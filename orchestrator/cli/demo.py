import sys
from dataclasses import replace

from orchestrator.cli.options import Flags, display_for, showing, with_flags


@with_flags(showing)
def demo(flags: Flags) -> int:
    """Watch a scripted agent build a sample project. Needs no key and no network."""
    from orchestrator.board.scheduler import Policy
    from orchestrator.demo import narration, sample
    from orchestrator.run.run import RunOptions
    from orchestrator.start.features import launch

    display = display_for(flags)
    sample.ignore_user_git_settings()
    project = sample.create()
    out = sys.stderr if display.json else sys.stdout
    if not display.quiet:
        print(narration.INTRO, file=out, flush=True)
    policy = Policy(project.config.max_parallel, None, auto_merge=project.config.merge.auto)
    code = launch(project, RunOptions(policy, wait=False), replace(display, rerun_carries_on=False))
    print(narration.unfinished(project.root) if code else narration.closing(project.root), file=out)
    return code
