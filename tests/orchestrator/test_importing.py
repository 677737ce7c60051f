import random
import shutil

import pytest

from feature_loop.backlog.features import build_backlog
from feature_loop.backlog.index import parse_index
from feature_loop.backlog.spec import acceptance_criteria
from feature_loop.errors import UsageError
from orchestrator.drafting.adding import add_features
from orchestrator.drafting.importing import import_folder
from orchestrator.drafting.sources import read_specs
from orchestrator.start.load_project import open_project
from tests.support.shop import INDEX

FEATURES = "docs/features"


@pytest.fixture
def take(shop, monkeypatch):
    """Import a folder, and return what was said."""
    monkeypatch.chdir(shop.root)
    project = open_project({})

    def take(path="."):
        said = []
        if drafts := import_folder(project, shop.root / path, said.append):
            add_features(project, drafts)
        return "\n".join(said)

    take.project = project
    return take


def backlog(take):
    specs = read_specs(take.project)
    return build_backlog(parse_index((take.project.root / INDEX).read_text()), specs, specs, FEATURES)


def needs(take):
    """What a run would have each feature wait for, by title."""
    features = backlog(take)
    assert [feature.problem for feature in features.values() if feature.problem] == []
    return {f.title: sorted(features[other].title for other in f.requires) for f in features.values()}


def task(number, title, status="To Do", more="", folder="tasks"):
    text = f"---\nid: BACK-{number}\ntitle: {title}\nstatus: {status}\nassignee: @ann\n{more}\n---\n\nDo {title}.\n"
    return {f"backlog/{folder}/back-{number} - {title}.md": text}


def test_each_open_change_of_openspec_is_a_feature_that_is_built_from_its_own_plan(shop, take):
    delta = (
        "## ADDED Requirements\n### Requirement: Dim at dusk\n#### Scenario: Dusk\n- **THEN** it dims\n"
        "## REMOVED Requirements\n### Requirement: Always bright\n"
    )
    changes = "openspec/changes"
    shop.commit(
        {
            "openspec/specs/theme/spec.md": "# Theme\n\nIt is bright.\n",
            f"{changes}/add-dusk/proposal.md": "## Why\n\nEyes.\n\n- Depends on `add-theme`.\n",
            f"{changes}/add-dusk/design.md": "Use a clock.\n",
            f"{changes}/add-dusk/tasks.md": "## 1. Work\n- [ ] 1.1 Dim\n",
            f"{changes}/add-dusk/specs/theme/spec.md": delta,
            f"{changes}/add-dawn/proposal.md": "# Change: Dawn\n\n**Depends on:** `add-dusk`, `add-sun`\n",
            f"{changes}/idea/.openspec.yaml": "schema: spec-driven\n",
            f"{changes}/archive/2026-01-02-add-theme/proposal.md": "## Why\n\nColour.\n",
        }
    )

    said = take("openspec")

    assert needs(take) == {"Dawn": ["Add dusk"], "Add dusk": []}
    assert "Left out openspec/specs/theme: OpenSpec's specs describe what is built" in said
    assert "Left out idea: no proposal.md" in said
    assert "add-dawn requires add-sun, which is not there" in said
    assert "add-theme" not in said
    assert acceptance_criteria(read_specs(take.project)["FEAT-002-add-dusk"]) == [
        'theme: "Dim at dusk" holds in each of its scenarios below',
        'theme: "Always bright" is removed',
    ]
    shop.git("mv", f"{changes}/add-dawn", f"{changes}/archive/2026-02-03-add-dawn")
    assert "add-dawn is marked done, but FEAT-001-dawn is not" in take()
    assert len(needs(take)) == 2
    shop.git("add", "-A")
    shop.git("commit", "-qm", "Take them in")
    shop.run("--only", "FEAT-002")
    assert shop.steps("FEAT-002-add-dusk") == ["interview", "analysis", "implement", "wrapup"]
    assert "it dims" in shop.prompts("FEAT-002-add-dusk")[0]


@pytest.mark.parametrize(
    "wording",
    [
        "## Requires\n- 001-accounts\n- 002-mail\n",
        "**Depends on**: 001 (sign-in),\n002 (receipts)\n",
        "> Depends on: `001-accounts`, [002-mail](../002-mail/spec.md)\n",
    ],
)
def test_a_dependency_survives_though_its_old_number_is_another_features(shop, take, wording):
    shop.add("001-search", title="Search")
    shop.add("002-export", title="Export")
    shop.write(
        {
            "specs/001-accounts/spec.md": "# Feature Specification: Accounts\n\nSign in.\n",
            "specs/002-mail/spec.md": "# Mail\n\n**Status**: Implemented\n",
            "specs/003-billing/spec.md": f"# 003: Billing\n\n{wording}",
        }
    )

    assert "waiting for 001-accounts, which is not in the backlog yet" in take("specs/003-billing")
    take("specs/001-accounts")
    take("specs")

    assert needs(take) == {"Search": [], "Export": [], "Accounts": [], "Billing": ["Accounts"]}


def test_a_folder_is_known_again_after_a_rename_a_new_title_or_a_tidy_up(shop, take):
    template = "Every requirement below is to be tested before the feature is called finished.\n\n"
    texts = {name: f"# {name}\n\n{template}People want {name}.\n" for name in ("maps", "chat", "tags", "polls")}
    shop.write({f".kiro/specs/{name}/requirements.md": texts[name] for name in ("chat", "tags")})
    take()
    # As the released versions left it.
    shop.add("FEAT-003-maps", title="Atlas", spec=f"{texts['maps']}\n<!-- ralph: taken from .kiro/specs/maps -->\n")
    shutil.rmtree(shop.root / FEATURES / "FEAT-002-tags")
    shutil.rmtree(shop.root / ".kiro/specs/chat")
    shop.write(
        {
            ".kiro/specs/world-maps/requirements.md": texts["maps"],
            ".kiro/specs/polls/requirements.md": f"{texts['polls']}\nRequires: world-maps\n",
        }
    )

    said = take()

    assert "tags (FEAT-002-tags), world-maps (FEAT-003-maps): in the backlog already" in said
    assert [(f.id, f.requires) for f in backlog(take).values()][3:] == [("FEAT-004-polls", ("FEAT-003-maps",))]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.rstrip().replace("\n", "\r\n")])
def test_tasks_keep_their_statuses_priorities_dependencies_and_subtasks(shop, take, saved):
    files = {
        "backlog/config.yml": "statuses: [Inbox, To Do, In Progress, Icebox, Live]\n",
        "backlog/tasks/readme.md": "# Tasks\n",
        **task(1, "Old", folder="completed"),
        **task(2, "Shipped", "Live"),
        **task(3, "Base", "Inbox", "priority: high\ndependencies: [task-1, BACK-02]"),
        **task(4, "Epic", more="dependencies:\n  - back-3"),
        **task(4.1, "Part", "In Progress", "parent_task_id: BACK-4"),
        **task(4.2, "Dropped", "Won't Do", "parent_task_id: BACK-4"),
        **task(5, "Cold", "Icebox"),
        **task(6, "Lost", more="dependencies: [BACK-99]"),
        **task(7, "Hen", more="dependencies: [BACK-8]"),
        **task(8, "Egg", more="dependencies: [BACK-7]"),
        **task(10, "Omelette", more="dependencies: [BACK-8]"),
    }
    shop.write({name: saved(text) for name, text in files.items()})

    said = take("backlog")

    assert needs(take) == {"Base": [], "Epic": ["Base", "Part"], "Part": ["Base"]}
    assert backlog(take)["FEAT-001-base"].row.priority == 1
    for words in (
        "BACK-2: marked done",
        'BACK-4.2: the status is "Won\'t Do"',
        'BACK-5: the status "Icebox" is unknown',
        "BACK-6: waiting for BACK-99, which is not there",
        "BACK-7, BACK-8: in a dependency cycle",
        "BACK-10: waiting for BACK-8, which is left out",
        "BACK-4.1 is in progress",
    ):
        assert words in said


def test_a_retitled_task_is_the_same_and_one_with_an_archived_tasks_number_is_not(shop, take):
    shop.write(task(1, "Cart") | task(2, "Wish", more="created_date: 2026-01-01"))
    take()
    shutil.rmtree(shop.root / "backlog")
    shop.write(task(1, "Basket") | task(2, "Pay", more="created_date: 2026-02-02\ndependencies: [BACK-1]"))
    shop.write(task(2, "Wish", more="created_date: 2026-01-01", folder="archive/tasks"))

    take("backlog/tasks")

    assert needs(take) == {"Cart": [], "Wish": [], "Pay": ["Cart"]}


def test_one_bad_task_is_named_and_nothing_is_added(shop, take):
    shop.commit(task(1, "Cart") | task(2, "Pay", more="labels: [oops"))

    with pytest.raises(UsageError, match=r"back-2 - Pay.md is not valid YAML \(line \d"):
        take()
    assert shop.git("status", "--porcelain") == ""


def test_importing_in_steps_keeps_every_dependency_that_is_not_met(shop, take):
    chance = random.Random(1)
    done = set(chance.sample(range(1, 31), 8))
    graph = {n: chance.sample(range(1, n), min(n - 1, chance.randint(0, 3))) for n in range(1, 31)}
    for position, n in enumerate(chance.sample(list(graph), 30), 1):
        shop.write(task(n, f"T{n}", "Done" if n in done else "To Do", f"dependencies: {graph[n]}"))
        if position % 10 == 0:
            take()

    assert needs(take) == {f"T{n}": sorted(f"T{m}" for m in graph[n] if m not in done) for n in graph if n not in done}


def test_a_change_that_is_partly_built_is_pointed_out(shop, take):
    for name, mark in (("begun", "x"), ("fresh", " ")):
        folder = f"openspec/changes/{name}"
        shop.write({f"{folder}/proposal.md": f"## Why\n\n{name}\n", f"{folder}/tasks.md": f"- [{mark}] A\n- [ ] B\n"})

    assert take() == "Note: begun is in progress. If someone is building it, mark its row Blocked."
