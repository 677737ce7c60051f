"""The checks on an agent's work: the gates, the test audit, the proof and the review."""
