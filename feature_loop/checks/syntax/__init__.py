"""What the checks know about languages: which files are tests, which functions changed, and how to empty one."""

from feature_loop.checks.syntax.functions import Function, changed_functions, ignored_parameters, new_placeholders
from feature_loop.checks.syntax.inline_tests import has_inline_tests, with_tests_of
from feature_loop.checks.syntax.roles import Role, role_of
from feature_loop.checks.syntax.shapes import same_behaviour

__all__ = [
    "Function",
    "Role",
    "changed_functions",
    "has_inline_tests",
    "ignored_parameters",
    "new_placeholders",
    "role_of",
    "same_behaviour",
    "with_tests_of",
]
