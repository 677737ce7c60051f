"""What pods cost, on the tests' two-node cluster."""

import contextlib
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import psutil
import pytest
import yaml

from benchmarks.contenders import AGENT, Ralph, backlog, expect
from benchmarks.measures.calls import TASKS_A_CALL
from benchmarks.table import Bench, Row, milliseconds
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
    if obstacle := PrivateCluster.obstacle():
        pytest.skip(obstacle)
    with contextlib.closing(PrivateCluster()) as cluster:
        cluster.admin("create", "configmap", "agent", f"--from-file=claude={AGENT}")
        yield _for_a_feature(bench, cluster)
        yield _for_a_call(bench, cluster)
        yield from _at_once(bench, cluster)


def _shop(bench: Bench, cluster: PrivateCluster) -> Shop:
    shop = bench.shop()
    shop.env |= {**cluster.env, "ANTHROPIC_API_KEY": "dummy"}
    shop.commit({"pod.yaml": yaml.safe_dump(_TEMPLATE)})
    place = {"context": cluster.context, "pod_template": "pod.yaml"}
    shop.configure(sandbox={"kind": "kubernetes", "image": cluster.image, "allow_hosts": ["*"], "kubernetes": place})
    return shop


def _for_a_feature(bench: Bench, cluster: PrivateCluster) -> Row:
    def each(shop: Shop) -> float:
        """Each feature needs the one before it, so from one's first call to the next one's is all that it costs."""
        ralph = Ralph(shop, backlog([""]))
        ralph.work = backlog([""] * bench.size(8, 2))
        for needed, name in pairwise(ralph.work):
            shop.commit({f"work/{name}.sh": "\n"})
            shop.add(name, needs=needed)
        ralph.run()
        return median(b - a for a, b in pairwise(call.began for call in ralph.calls() if call.step == "implement"))

    in_pods, on_host = each(_shop(bench, cluster)), each(bench.shop())
    return Row("One feature in pods: to build, to land and to wrap up", f"{in_pods:.1f} s; {on_host:.1f} s on the host")


def _for_a_call(bench: Bench, cluster: PrivateCluster) -> Row:
    ralph = Ralph(_shop(bench, cluster), backlog([""]), tasks=bench.size(16, 3) * TASKS_A_CALL)
    ralph.run()
    gaps = [second.began - first.ended for first, second in pairwise(ralph.calls()[:-1])]
    return Row("Gap in a pod", f"{milliseconds(median(gaps))} (longest {milliseconds(max(gaps))})")


def _at_once(bench: Bench, cluster: PrivateCluster) -> Iterator[Row]:
    features, shop = bench.size(50, 3), _shop(bench, cluster)
    shop.configure(merge={"depth": 4})
    with (
        held_at(cluster) as door,
        Ralph(shop, backlog([f'curl -s "{door.url}/$feature"'] * features), features) as ralph,
    ):
        ralph.until(lambda: len(set(door.callers)) == features or ralph.state().failed)
        running = sum(record.alive for record in ralph.state().features.values())
        expect(running == features, f"Only {running} loops were running:\n{ralph.output()[-2000:]}")
        orchestrator = psutil.Process(ralph.process.pid)
        own, others = _megabytes([orchestrator]), _megabytes(orchestrator.children(recursive=True))
        door.open.set()
        ralph.wait()
    ralph.check()
    yield Row(f"Memory with {features} features in pods: the orchestrator", f"{own:.0f} MB")
    yield Row(f"Memory with {features} features in pods: all their loops", f"{others:.0f} MB")


def _megabytes(processes: list[psutil.Process]) -> float:
    return sum(float(process.memory_full_info().pss) for process in processes) / 1e6
