from orchestrator.cli import options


def show(name: options.FeatureId) -> None:
    """Show a feature's change, evidence and diff."""
    from orchestrator.cli.lookup import find_feature
    from orchestrator.views.show import show_change

    show_change(*find_feature(name, fetching=True))
