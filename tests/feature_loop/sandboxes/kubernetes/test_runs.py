"""Whole runs of the installed command, on a real cluster."""

import json
import os
import signal

import pytest

from feature_loop.backlog.features import branch_name
from tests.support.shop import until

FEATURE = "FEAT-001-a"


def waiting_for(run, condition):
    """Fails at once, with the run's output, if the run ends first."""
    until(lambda: condition() or run.poll() is not None)
    assert run.poll() is None, run.communicate()[0]


@pytest.mark.long
def test_a_dead_node_costs_no_feature_and_passes_no_gate(shop, cluster, use_pods, new_door):
    agents, gates = new_door(), new_door()
    bad, good = "FEAT-001-bad", [f"FEAT-{number:03}-good" for number in range(2, 14)]
    # On a large machine, the scheduler would see no difference between the nodes, and might fill one.
    container = {"name": "ralph", "resources": {"requests": {"cpu": f"{50 * os.cpu_count()}m"}}}
    shop.commit({"pod.yaml": json.dumps({"spec": {"containers": [container]}})})
    use_pods(pod_template="pod.yaml")
    hold = f"curl -s {agents.url}/$(cat /etc/hostname)"
    shop.commit({"hooks.sh": f"if [ $RALPH_FEATURE = {bad} ]; then touch ~/not-in-git; else {hold}; fi\n"})
    # The bad feature passes in its own pod, and fails in a clean one.
    gate = f"[ ! -e {bad}.txt ] || [ -e ~/not-in-git ] || {{ curl -s {gates.url}/$(cat /etc/hostname); exit 1; }}"
    shop.configure(gates={"test": gate}, merge={"depth": 3})
    for name in (bad, *good):
        shop.add(name)

    run = shop.start("orchestrator", "6", "--auto-merge", "--no-wait")
    waiting_for(run, lambda: len(agents.callers) == 6 and gates.callers)
    nodes = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in cluster.pods()}
    assert {nodes[pod] for pod in agents.callers} == set(cluster.nodes)
    cluster.kill_node(victim := nodes[gates.callers[0]])
    lost = [pod for pod in agents.callers if nodes[pod] == victim]
    agents.open.set()
    gates.open.set()
    output = shop.finish(run, code=3)

    assert sorted(shop.landed()) == good
    assert f"{bad}.txt" not in shop.git("log", "--name-only", "--format=", "main")
    assert "Its gates have not passed; they run again." in output
    assert not any(gate["passed"] for gate in shop.stored(bad)["gates"] if gate["place"] == "clean checkout")
    assert all(f"The pod {pod} on {victim} was lost" in output for pod in lost)
    for name in good:
        record = shop.stored(name)
        assert (record["status"], record["iterations"], record["failures"]) == ("complete", 1, 0)
        assert shop.git("show", f"main:{name}.txt") == "built"
    assert cluster.pods() == []


def test_a_closed_pod_reaches_one_server_and_only_the_agent_has_the_secret(shop, cluster, use_pods, new_door):
    allowed, other = new_door(), new_door()
    other.open.set()
    cluster.admin("create", "secret", "generic", "model", "--from-literal=KEY=from the secret", "--from-literal=a.b=c")
    shop.env["PASSED"] = "from-this-machine"
    shop.config["agent"]["env"] = ["PASSED"]
    template = {"metadata": {"labels": {"team": "shop"}}, "spec": {"automountServiceAccountToken": True}}
    hooks = f"""
        {{ echo "$KEY, $PASSED, $(id -u)"; ls /var/run/secrets; }} >seen.txt 2>/dev/null
        curl -s {allowed.url}/agent
        curl -s {other.url}/by-proxy >/dev/null
        curl -s --noproxy '*' --max-time 0.5 {other.url}/directly
        touch ~/agent-was-here
    """
    shop.commit({"hooks.sh": hooks, "pod.yaml": json.dumps(template)})
    use_pods([allowed.url.removeprefix("http://")], secret="model", pod_template="pod.yaml")
    shop.configure(gates={"test": '[ -z "${KEY-}" ]; [ -e ~/agent-was-here ] || [ ! -e /ralph/secret ]'})
    shop.add(FEATURE)

    with cluster.enforcing():
        run = shop.start("orchestrator", "--auto-merge", "--no-wait", "--allow-red-base")
        waiting_for(run, lambda: allowed.callers)
        pods = cluster.pods()
        allowed.open.set()
        output = shop.finish(run)

    assert (allowed.callers, other.callers) == (["agent"], [])
    assert f"refused {other.url.removeprefix('http://')}. To allow it, add it to `sandbox.allow_hosts`" in output
    assert shop.git("show", "main:seen.txt") == "from the secret, from-this-machine, 10001"
    assert sorted(pod["metadata"]["labels"]["ralph/network"] for pod in pods) == ["closed", "proxy"]
    assert any(pod["metadata"]["labels"].get("team") == "shop" for pod in pods)
    assert not any(text in json.dumps(pods) for text in ("from the secret", "from-this-machine", "serviceAccountToken"))
    assert cluster.pods() == []


def test_a_killed_loop_loses_nothing_and_a_stopped_run_leaves_no_pod(shop, cluster, use_pods, new_door, request):
    door = new_door()
    use_pods()
    shop.commit({"hooks.sh": f"echo $$ >>unsaved.txt; curl -s {door.url}/$(cat /etc/hostname)\n"})
    shop.add(FEATURE)
    arguments = ("orchestrator", "--auto-merge", "--no-wait", "--allow-red-base")

    run = shop.start(*arguments)
    waiting_for(run, lambda: door.callers)
    [pod] = door.callers
    assert f"Kept pod {pod}: a running ralph is using it" in shop.ralph("clean")
    run.send_signal(signal.SIGSTOP)  # so that no next loop is what ends the agent
    try:
        os.kill(shop.stored(FEATURE)["pid"], signal.SIGKILL)
        until(lambda: "curl" not in cluster.admin("exec", pod, "--", "ps", "-e"))
        assert f"Kept pod {pod}: it may hold work" in shop.ralph("clean")
        request.addfinalizer(lambda: cluster.admin("uncordon", *cluster.nodes))
        cluster.admin("cordon", *cluster.nodes)
    finally:
        run.send_signal(signal.SIGCONT)

    waiting_for(run, lambda: shop.stored(FEATURE)["reason"])
    assert (
        "cannot be placed yet. 0/2 nodes are available: 2 node(s) were unschedulable" in shop.status(FEATURE)["reason"]
    )
    assert len(shop.git("show", f"{branch_name(FEATURE)}:unsaved.txt").split()) == 1
    cluster.admin("uncordon", *cluster.nodes)
    waiting_for(run, lambda: len(door.callers) == 2)
    assert shop.stored(FEATURE)["reason"] is None
    shop.ralph("stop")

    assert "A pod cannot be placed yet" in shop.finish(run, code=130)
    assert len(shop.git("show", f"{branch_name(FEATURE)}:unsaved.txt").split()) == 2
    assert cluster.pods() == []

    shop.configure(gates={"test": f"curl -s {door.url}/$(cat /etc/hostname)"})
    shop.ralph("resume", FEATURE)
    run = shop.start("orchestrator")
    waiting_for(run, lambda: len(door.callers) == 3)  # it is checking the base
    run.kill()
    run.communicate()
    assert f"Removed pod {door.callers[2]}: its run is over" in shop.ralph("clean")
    assert cluster.pods() == []


@pytest.mark.long
def test_doctor_and_a_run_say_what_is_wrong_with_the_cluster(shop, cluster, use_pods):
    if not hasattr(type(cluster), "enforcing"):
        pytest.skip("A named cluster may enforce NetworkPolicy.")
    shop.add(FEATURE)

    use_pods(allow_hosts=[])
    refusal = " ".join(shop.run(code=64).split())
    assert "does not enforce NetworkPolicy" in refusal
    assert '`sandbox.allow_hosts: ["*"]`' in refusal
    assert shop.stored(FEATURE) == {}

    def doctor(code, *flags, **settings):
        use_pods(**settings)
        return " ".join(shop.ralph("doctor", *flags, code=code).split())

    healthy = doctor(0)
    assert f"`{cluster.context}` answers" in healthy
    assert "has git and the agent" in healthy
    assert "a checkpoint worked" in healthy
    assert "The image localhost/absent:1 cannot be pulled" in doctor(64, image="localhost/absent:1")
    assert "The Secret absent is missing or empty" in doctor(64, secret="absent")
    assert "may not: create pods," in doctor(64, namespace="default")
    shop.commit({"pod.yaml": "spec: {nodeSelector: {disk: none}}"})
    assert "didn't match Pod's node affinity/selector" in doctor(0, "--quick", pod_template="pod.yaml")
    assert cluster.pods() == []
