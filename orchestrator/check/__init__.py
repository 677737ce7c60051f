"""`ralph check`: judges any branch as ralph judges a feature, with no backlog, and changes nothing."""
