import pytest

from feature_loop.backlog.features import Feature, branch_name, build_backlog, find_id
from feature_loop.backlog.index import parse_index
from feature_loop.errors import UsageError


def backlog(rows: list[str], folders: list[str], specs: dict[str, str] | None = None) -> dict[str, Feature]:
    text = "| ID | Status | Depends On |\n|---|---|---|\n" + "".join(f"|{row}|\n" for row in rows)
    return build_backlog(parse_index(text), folders, specs or {}, "docs/features")


@pytest.mark.parametrize(
    "cell",
    [
        "FEAT-001",
        "feat-1",
        "FEAT-001-login",
        "[FEAT-001](./FEAT-001-renamed/)",
        "[Sign-in](FEAT-001-auth/spec.md#summary)",
        "[Sign-in](/docs/features/FEAT-001-auth)",
        "[FEAT-001](../FEAT-010-pay)",
        "[FEAT-001](https://example.com/FEAT-010-pay)",
    ],
)
def test_finds_the_folder(cell: str) -> None:
    (feature,) = backlog([f"{cell}|todo"], ["FEAT-001-auth", "FEAT-010-pay", "_template"]).values()
    assert (feature.id, feature.has_folder, feature.problem) == ("FEAT-001-auth", True, None)


@pytest.mark.parametrize("cell", ["[x](../x)", "[x](a/../../x)", "../x", "[x](/etc/x)"])
def test_nothing_escapes_the_features_folder(cell: str) -> None:
    assert list(backlog([f"{cell}|todo"], [])) == ["x"]


def test_dependencies_come_from_the_column_and_the_spec() -> None:
    spec = "### Requires\n- FEAT-002 - pay\n- ADR-002\n- FEAT-XXX\n- mail\n- FEAT-003\n### Blocks\n- FEAT-009"
    rows = ["FEAT-001|done", "FEAT-002|todo", "mail|todo", "FEAT-003|todo|1"]
    features = backlog(rows, ["FEAT-002-pay", "mail", "FEAT-003-x"], {"FEAT-003-x": spec})
    assert features["FEAT-003-x"].requires == ("FEAT-001", "FEAT-002-pay", "mail")
    assert [feature.problem for feature in features.values()] == [None] * 4


@pytest.mark.parametrize(
    ("rows", "folders", "problem"),
    [
        (["[A-1](A-1-x/)|todo"], [], "A-1-x has no folder. Commit docs/features/A-1-x/spec.md"),
        (["A-1|todo"], ["A-1-x", "A-1-y"], "link its row to the folder"),
        (["A-1|soon"], ["A-1"], 'unknown status "soon" on line 3'),
        (["A-1|todo|A-10"], ["A-1"], "depends on A-10, which is not in the index"),
        (["A-1|todo|A-2", "A-2-x|done", "A-2-y|done"], ["A-1"], "could mean A-2-x, A-2-y"),
        (["A-1|done", "A-1|todo"], ["A-1"], "lines 3 and 4"),
        (["FEAT-1-x|todo", "1-x|todo"], ["FEAT-1-x", "1-x"], "duplicate"),
        (["A-1|todo|A-1"], ["A-1"], "cycle: A-1 → A-1"),
        (["A-1|todo"], ["A-1 my idea"], "git branch name"),
        (["A-1|todo"], ["A-1-x.lock"], "git branch name"),
    ],
)
def test_problems(rows: list[str], folders: list[str], problem: str) -> None:
    assert problem in str(next(iter(backlog(rows, folders).values())).problem)


def test_an_unknown_id_of_the_indexs_scheme_under_requires_is_a_problem() -> None:
    assert "A-7" in str(backlog(["A-1|todo"], ["A-1"], {"A-1": "## Requires\n- A-7"})["A-1"].problem)


def test_only_the_members_of_a_cycle_are_blamed() -> None:
    rows = ["A-1|todo|A-2", "A-2|todo|A-3", "A-3|todo|A-1", "A-4|todo|A-1"]
    features = backlog(rows, ["A-1", "A-2", "A-3", "A-4"])
    assert ["A-1 → A-2 → A-3 → A-1" in str(f.problem) for f in features.values()] == [True, True, True, False]


def test_a_complete_feature_breaks_a_cycle() -> None:
    features = backlog(["A-1|done|A-2", "A-2|todo|A-1"], ["A-2"])
    assert [(f.requires, f.problem) for f in features.values()] == [((), None), (("A-1",), None)]


@pytest.mark.parametrize("closed", [False, True])
def test_a_chain_of_5000(closed: bool) -> None:
    rows = [f"A-{n}|todo|A-{n + 1}" for n in range(1, 5000)] + [f"A-5000|todo|{'A-1' if closed else '-'}"]
    features = backlog(rows, [f"A-{n}-x" for n in range(1, 5001)])
    assert features["A-4999-x"].requires == ("A-5000-x",)
    assert {0 < len(feature.problem or "") < 300 for feature in features.values()} == {closed}


IDS = ["FEAT-001-auth", "FEAT-10-pay", "BUG-10-a", "BUG-10-b"]


@pytest.mark.parametrize("name", ["FEAT-001-auth", "feat-001", "FEAT-1", "001", "Feat-001-Auth/"])
def test_find_id(name: str) -> None:
    assert find_id(name, IDS) == "FEAT-001-auth"


@pytest.mark.parametrize(
    ("name", "message"),
    [("BUG-10", "could mean BUG-10-a, BUG-10-b"), ("BUG-1", "no feature"), ("FEAT-001-auht", "mean FEAT-001-auth")],
)
def test_find_id_does_not_guess(name: str, message: str) -> None:
    with pytest.raises(UsageError, match=message):
        find_id(name, IDS)


def test_branch_names() -> None:
    assert [branch_name(i) for i in ("FEAT-001-auth", "BUG-001-auth")] == ["feature/001-auth", "feature/BUG-001-auth"]
