"""The ways to show a run. They draw the board's rows and the journal's events, and decide nothing themselves."""
