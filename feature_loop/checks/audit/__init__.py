"""The test audit: did a change make the gates easier to pass? The rules are in docs/reference/audit.md."""
