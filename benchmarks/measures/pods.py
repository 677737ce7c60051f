"""Measures the time and the memory that pods cost, on the tests' two-node cluster."""

import contextlib
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import psutil
import pytest
import yaml

from benchmarks.contenders import AGENT, Ralph, backlog, expect
from benchmarks.measures.calls import gap_row
from benchmarks.rig import LOOP_MODULE, descendants, pss_megabytes
from benchmarks.table import Bench, Row
from tests.support.cluster import PrivateCluster
from tests.support.cluster_door import held_at
from tests.support.shop import Shop

# Puts the scripted agent on the image's PATH.
_TEMPLATE = {
    "spec": {
        "volumes": [{"name": "agent", "configMap": {"name": "agent", "defaultMode": 0o755}}],
        "containers": [
            {
                "name": "ralph",
                "volumeMounts": [{"name": "agent", "mountPath": "/usr/local/bin"}],
                "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},  # so that fifty fit on one machine
            }
        ],
    }
}


def pods(bench: Bench) -> Iterator[Row]:
    obstacle = PrivateCluster.obstacle()
    if obstacle:
        pytest.skip(obstacle)
    with contextlib.closing(PrivateCluster()) as cluster:
        cluster.admin("create", "configmap", "agent", f"--from-file=claude={AGENT}")
        yield _for_a_feature(bench, cluster)
        yield gap_row(bench, _shop(bench, cluster), "Gap in a pod")
        yield from _at_once(bench, cluster)


def _shop(bench: Bench, cluster: PrivateCluster) -> Shop:
    shop = bench.shop()
    shop.env |= {**cluster.env, "ANTHROPIC_API_KEY": "dummy"}
    shop.commit({"pod.yaml": yaml.safe_dump(_TEMPLATE)})
    place = {"context": cluster.context, "pod_template": "pod.yaml"}
    shop.configure(sandbox={"kind": "kubernetes", "image": cluster.image, "allow_hosts": ["*"], "kubernetes": place})
    return shop


def _for_a_feature(bench: Bench, cluster: PrivateCluster) -> Row:
    in_pods = _seconds_for_a_feature(bench, _shop(bench, cluster))
    on_host = _seconds_for_a_feature(bench, bench.shop())
    return Row("One feature in pods: to build, to land and to wrap up", f"{in_pods:.1f} s; {on_host:.1f} s on the host")


def _seconds_for_a_feature(bench: Bench, shop: Shop) -> float:
    """Times a chain of features, from each one's first call to the next one's, and returns the median."""
    ralph = Ralph(shop, backlog([""]))
    ralph.work = backlog([""] * bench.size(8, 2))
    for needed, name in pairwise(ralph.work):
        shop.commit({f"work/{name}.sh": "\n"})
        shop.add(name, needs=needed)
    ralph.run()
    return median(second.began - first.began for first, second in pairwise(ralph.builds()))


def _at_once(bench: Bench, cluster: PrivateCluster) -> Iterator[Row]:
    """Reads the PSS while every feature's agent is held in its pod."""
    features = bench.size(50, 3)
    shop = _shop(bench, cluster)
    shop.configure(merge={"depth": 4})
    with (
        held_at(cluster) as door,
        Ralph(shop, backlog([f'curl -s "{door.url}/$feature"'] * features), features) as ralph,
    ):
        ralph.until(lambda: len(set(door.callers)) == features)
        running = len(descendants(LOOP_MODULE))
        expect(running == features, f"{running} loops were running:\n{ralph.last_output()}")
        orchestrator = psutil.Process(ralph.process.pid)
        own = pss_megabytes(orchestrator)
        others = sum(pss_megabytes(process) for process in orchestrator.children(recursive=True))
        door.open.set()
        ralph.wait()
    ralph.check()
    yield Row(f"Memory with {features} features in pods: the orchestrator", f"{own:.0f} MB")
    yield Row(f"Memory with {features} features in pods: all their loops", f"{others:.0f} MB")
