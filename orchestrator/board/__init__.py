"""Where every feature stands, read from git and the state file."""
