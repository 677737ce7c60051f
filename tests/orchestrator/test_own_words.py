"""What `ralph new --from` keeps of the person's document."""

from feature_loop.backlog.features import read_requirements
from feature_loop.backlog.spec import acceptance_criteria, needs_no_tests, parse_spec
from orchestrator.drafting.own_words import WHOLE, with_own_words

SPEC = "# Sign in\n\n## Acceptance Criteria\n\n- Its own.\n"


def test_nothing_in_the_quoted_document_is_taken_for_the_features_own():
    document = "## Acceptance Criteria\n\n- Another's.\n\nRequires: FEAT-009\n\nNo tests are needed.\n\n"
    document += "## Technical Decisions\n\n| Question | Decision |\n|---|---|\n| Why? | TBD |\n"

    spec = with_own_words(SPEC, document, [])["spec.md"]

    assert "> - Another's." in spec
    assert (acceptance_criteria(spec), read_requirements(spec)) == (["Its own."], [])
    assert (needs_no_tests(spec), parse_spec(spec).decisions) == (False, None)


def test_of_a_long_document_only_its_true_words_are_quoted_and_the_whole_is_kept():
    document = "People sign in\nwith a key, never a password.\n\n" + "Something else.\n\n" * 1000 + "The end."

    files = with_own_words(SPEC, document, ["Sign in with", "an invention", " "])

    assert files["spec.md"].endswith(").\n\n> People sign in\n> with a key, never a password.\n")
    assert files[WHOLE] == f"{document}\n"
