"""The user's repository as ralph works in it: its settings, a feature's branch and its workspace."""
