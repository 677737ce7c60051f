"""Git on the host: objects, refs and worktrees."""
