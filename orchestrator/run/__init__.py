"""A run: its main loop, its feature loops, and what comes before and after."""
