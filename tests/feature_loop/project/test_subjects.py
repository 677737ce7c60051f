import pytest

from feature_loop.config import Config, override
from feature_loop.errors import UsageError
from feature_loop.project.subjects import chore_subject, feature_subject


def config_with(template):
    return override(Config(), {"merge.message": template})


@pytest.mark.parametrize(
    ("template", "title", "landing", "wrap_up"),
    [
        (None, "Add a login", "F-1: Add a login", "F-1: wrap up"),
        ("feat: {title}", "Add a login.", "feat: add a login", "chore: wrap up (F-1)"),
        ("feat({id})!: {title}", "API keys", "feat(F-1)!: API keys", "chore(F-1): wrap up"),
        ("fix: {title}", "#12 crashes", "fix: issue #12 crashes", "chore: wrap up (F-1)"),
        ("feat: {title}", "x" * 200, f"feat: {'x' * 83}…", "chore: wrap up (F-1)"),
        ("[{id}] {title} {{x}}", "Use {id}\n$(a) \\1 %s", "[F-1] Use {id} $(a) \\1 %s {x}", "[F-1] wrap up {x}"),
        ("{title} [skip ci]", "Add a login", "Add a login [skip ci]", "wrap up (F-1) [skip ci]"),
    ],
)
def test_subjects(template, title, landing, wrap_up):
    config = config_with(template)
    assert (feature_subject(config, "F-1", title), chore_subject(config, "F-1", "wrap up")) == (landing, wrap_up)


@pytest.mark.parametrize(
    "template",
    ["{titel}", "{title} {}", "{title.__class__}", "{title!r}", "{title:>9}", "{title} {", "{id}", "a\n{title}"],
)
def test_a_bad_template_is_refused_with_the_placeholders(template):
    with pytest.raises(UsageError, match=r"`merge\.message`.*\{title\}.*\{id\}"):
        config_with(template)
