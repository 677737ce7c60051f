"""A verdict holds for the spec that it judged, and a landing for the work that it landed."""

import pytest

from tests.support.shop import DECIDED, INDEX

A = "FEAT-001-auth"
FOLDER = f"docs/features/{A}"
SPEC = f"{FOLDER}/spec.md"
NEW = "\n## Acceptance Criteria\n\n- [ ] It locks after three tries.\n"


def edit_spec(shop, addition=NEW):
    shop.commit({SPEC: (shop.root / SPEC).read_text() + addition})


def edit_spec_script(shop):
    (shop.out / "new").write_text(NEW)
    return f"(cd {shop.root}; cat $OUT/new >>{SPEC}; git commit -qam 'Ask for more')"


@pytest.mark.parametrize("moment", ["last call", "proposed", "approved", "state lost"])
@pytest.mark.long
def test_a_call_sees_a_changed_spec_and_its_code_needs_a_new_approval(shop, moment):
    shop.add(A)
    shop.script(A, fix="echo locks >lock.txt")
    if moment == "last call":
        shop.script(A, implement=f"honest; {edit_spec_script(shop)}")
    else:
        shop.ralph("orchestrator", "--no-wait", code=2)
        if moment == "approved":
            shop.ralph("approve", A)
        elif moment == "state lost":
            shop.lose_state()
        edit_spec(shop)

    shop.ralph("orchestrator", "--no-wait", code=2)

    assert (shop.landed(), shop.steps(A)) == ([], ["implement", "fix"])
    assert "+- [ ] It locks after three tries." in shop.prompts(A)[1]
    shop.ralph("approve", A)
    shop.ralph("orchestrator", "--no-wait")
    assert (shop.root / "lock.txt").exists() and shop.steps(A)[2:] == ["wrapup"]


def test_layout_ticks_and_status_cost_no_call_and_keep_the_approval(shop):
    shop.add(A)
    edit_spec(shop)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)
    text = (shop.root / SPEC).read_text().replace("- [ ] It locks", "* [x] It  **locks**\n ")
    shop.commit({SPEC: text.replace("Do a thing.", "**Status**: Done\n\nDo a\nthing.")})

    shop.ralph("orchestrator", "--no-wait")

    assert shop.steps(A) == ["implement", "wrapup"]


@pytest.mark.parametrize("how", ["new spec", "new folder"])
@pytest.mark.long
def test_an_id_that_is_used_again_is_built_again(shop, how):
    shop.add(A)
    pending = (shop.root / INDEX).read_text()
    shop.run()
    if how == "new folder":
        shop.git("rm", "-rq", FOLDER)
        shop.git("commit", "-qm", "Tidy up")
    shop.commit({INDEX: pending, SPEC: f"---\ndepth: skip\n---\n# Other\n\nDo another thing.\n\n{DECIDED}"})
    assert shop.status(A)["status"] == "pending"

    shop.run()
    shop.run()

    assert shop.landed() == [A, A]
    assert shop.steps(A)[2:] == ["plan", "implement", "wrapup"]
    assert shop.status(A)["status"] == "complete"


def test_an_edit_around_the_wrap_up_or_a_row_set_back_alone_is_not_new_work(shop):
    shop.add(A)
    pending = (shop.root / INDEX).read_text()
    shop.script(A, wrapup=f"honest; {edit_spec_script(shop)}")
    shop.run()
    edit_spec(shop, "\nA later note.\n")
    shop.run()
    shop.commit({INDEX: pending, SPEC: shop.git("show", f"main^{{/Ralph-Feature}}:{SPEC}") + "\n"})
    shop.run()

    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "wrapup"])


def test_a_landed_feature_that_a_person_takes_up_again_is_left_to_them(shop):
    shop.add(A)
    taken_up = (shop.root / INDEX).read_text().replace("Pending", "In Progress").replace("⚪ ", "")
    shop.run()
    edit_spec(shop)
    shop.commit({INDEX: taken_up})

    shop.run()

    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "wrapup"])
