"""`ralph new`: where features come from, and how they enter the backlog."""
