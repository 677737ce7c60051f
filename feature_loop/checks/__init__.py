"""The checks on an agent's work, for features and loops alike: gates, the test audit and the review."""
