"""A shop whose agent runs in pods."""

import contextlib

import pytest

from tests.support.cluster_door import held_at

# It first runs the repository's hooks.sh, and writes the wrap-up early, which saves a pod for each feature.
AGENT = """
cat >/dev/null
[ "$RALPH_STEP" = implement ] || { printf 'I give up.\\n\\n<phase>NEEDS_INPUT</phase>\\n'; exit; }
. ./hooks.sh
echo built >>"$RALPH_FEATURE.txt"
cd "$RALPH_FEATURE_DIR"
sed -i 's/\\[ \\]/[x]/' tasks.md
mkdir -p context
echo 'It is built.' >context/wrap_up.md
echo '<phase>IMPLEMENT_COMPLETE</phase>'
"""


@pytest.fixture
def use_pods(shop, cluster):
    """Sets `sandbox`, afresh each time."""
    shop.env |= cluster.env
    shop.commit({"agent.sh": AGENT, "hooks.sh": ""})
    shop.config["agent"] = {"name": "command", "command": ["sh", "agent.sh"]}

    def configure(allow_hosts=("*",), image=cluster.image, **kubernetes):
        place = {"context": cluster.context, "namespace": cluster.namespace, "proxy_image": cluster.image}
        sandbox = {"kind": "kubernetes", "image": image, "memory": "256m", "allow_hosts": list(allow_hosts)}
        shop.configure(sandbox=sandbox | {"kubernetes": place | kubernetes})

    return configure


@pytest.fixture
def new_door(cluster):
    with contextlib.ExitStack() as doors:
        yield lambda: doors.enter_context(held_at(cluster))
