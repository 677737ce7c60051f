"""What the contract suite does not ask of a pod."""

import base64
import random
import socket

import pytest

from feature_loop.sandboxes.base import Exit, SandboxLost
from tests.support.box import Box, placement_in


def test_later_transfers_are_small_and_only_a_lost_connection_is_a_loss(shop, cluster, monkeypatch, request):
    monkeypatch.setenv("KUBECONFIG", cluster.env["KUBECONFIG"])
    shop.commit({"large.txt": base64.encodebytes(random.Random(1).randbytes(1 << 20)).decode()})
    box, sizes = Box("kubernetes", placement_in(cluster), shop, ()), []
    request.addfinalizer(box.sandbox.destroy)
    run = box.sandbox.run

    def counted(command, deadline, output):
        sizes.append(len(command.stdin))
        return run(command, deadline, lambda stream, chunk: (sizes.append(len(chunk)), output(stream, chunk)))

    monkeypatch.setattr(box.sandbox, "run", counted)
    box.checkout.load(box.start)
    assert sum(sizes) > 1 << 20

    sizes.clear()
    shop.commit({"large.txt": (shop.root / "large.txt").read_text() + "host\n"})
    box.checkout.load(shop.git("rev-parse", "HEAD"))
    box.sh("echo pod >>large.txt")
    assert box.save()["large.txt"].endswith("host\npod\n")
    assert sum(sizes) < 10_000

    # A common way for a script to end its children, which reaches the wrapper too.
    assert box.run("trap '' TERM; kill 0; echo on")[:2] == (Exit("exited", 0), b"on\n")
    assert box.run("kill -9 $PPID")[0] == Exit("exited", 137)

    def cut():
        box.sandbox._shell._socket.sock.shutdown(socket.SHUT_RDWR)

    with pytest.raises(SandboxLost, match="was cut off"):
        box.run("echo kept >unsaved; echo; sleep 600", on_output=cut)
    assert box.save()["unsaved"] == "kept\n"

    [pod] = cluster.pods(",".join(f"{key}={value}" for key, value in box.sandbox._labels.items()))
    delete = ("delete", "pod", pod["metadata"]["name"], "--force", "--grace-period=0", "--wait=false")
    with pytest.raises(SandboxLost, match="it was deleted"):
        box.run("echo; sleep 600", on_output=lambda: cluster.admin(*delete, "--ignore-not-found"))
