"""What the person asked for, in their own words: the spec as they committed it, which no agent can have edited."""

from feature_loop.backlog.spec import acceptance_criteria, needs_no_tests
from feature_loop.feature.job import Job
from feature_loop.project.unpushed import backlog_tree, spec_in


def users_spec(job: Job) -> str:
    return spec_in(job.project, backlog_tree(job.project), job.id)


def criteria(job: Job) -> list[str]:
    """List the user's acceptance criteria, whatever the branch has made of them, and then those that it has added."""
    return list(dict.fromkeys([*acceptance_criteria(users_spec(job)), *acceptance_criteria(job.document("spec.md"))]))


def needs_test(job: Job) -> bool:
    return not needs_no_tests(users_spec(job))
