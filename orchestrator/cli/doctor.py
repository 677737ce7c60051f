from orchestrator.cli import options


def doctor(sandbox: options.SandboxKind = None, agent: options.AgentName = None) -> int:
    """Check each prerequisite, and name its cure. Changes nothing, and calls no model."""
    from orchestrator.onboarding.doctor import examine

    return examine({"sandbox.kind": sandbox, "agent.name": agent})
