from feature_loop.text import command
from orchestrator.cli import options


def stop(name: options.AnyFeatureId = None) -> int:
    """Stop everything, or one feature. The work is kept. Returns when the processes are gone."""
    from orchestrator.cli.lookup import find_feature, find_loop
    from orchestrator.decisions import stop_all, stop_feature, stop_loop

    if name is None:
        stopped = stop_all()
        print(
            "Stopped. The work is kept. The same command carries on; a loop, with --continue."
            if stopped
            else "Nothing is running."
        )
    elif loop := find_loop(name):
        print(f"Stopped {name}. It carries on with --continue." if stop_loop(loop[1]) else f"{name} is not running.")
    else:
        project, row = find_feature(name)
        stopped = stop_feature(project, row.id)
        print(f"Stopped {row.id}. To carry on: {command('resume', row.id)}" if stopped else f"{row.id} is not running.")
    return 0
