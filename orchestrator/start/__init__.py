"""From a command line to a run of features, or a free-standing loop."""
