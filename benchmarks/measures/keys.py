"""Measures how much later a model's first byte arrives when the key proxy adds the key."""

import os
from collections.abc import Iterator
from statistics import median

from benchmarks.contenders import expect
from benchmarks.table import Bench, Row
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.docker.egress import Egress
from tests.support import company
from tests.support.engine import BASE_IMAGE

LIMIT_MILLISECONDS = 20
# Each request has a new connection from the agent's side. Pairs of them, so that both see the same load.
_TIME_BOTH = """
printf %s "$AUTHORITY" >/tmp/ca.pem
for _ in $(seq "$0"); do
  for base in "$DIRECT" "$ANTHROPIC_BASE_URL"; do
    curl -fsS --cacert /tmp/ca.pem -o /dev/null -w '%{time_starttransfer} %{time_pretransfer}\n' "$base/v1/models"
  done
done
"""


def first_byte(bench: Bench) -> Iterator[Row]:
    """Compares a request through the proxy with one on a direct connection whose TLS handshake is already done."""
    shop = bench.shop()
    with company.running(shop.engine, shop.out) as servers:
        os.environ.update(ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=company.MODEL, SSL_CERT_FILE=servers.ca)
        egress = Egress(
            shop.engine.client, BASE_IMAGE, "bench", {}, ["*"], routes=[ClaudeAgent().key_route(os.environ)]
        )
        egress.start()
        said = containers.run(
            shop.engine.client,
            BASE_IMAGE,
            entrypoint=["sh", "-ec", _TIME_BOTH, str(bench.size(100, 3))],
            environment={**egress.model_env, "DIRECT": company.MODEL, "AUTHORITY": "".join(egress.certificates)},
            network_mode=egress.network_mode,
        )
        keys = [request.get("x-api-key") for request in servers.heard("model")]
    expect(set(keys[1::2]) == {"dummy"}, "The model did not get the key")

    times = [[1000 * float(word) for word in line.split()] for line in said.splitlines()]
    direct = median(first_byte - connected for first_byte, connected in times[0::2])
    proxied = [first_byte for first_byte, _ in times[1::2]]
    added = median(proxied) - direct
    yield Row(
        "What the key proxy adds to the model's first byte",
        f"{added:.1f} ms; {proxied[0] - direct:.0f} ms when it must connect first",
        target=f"at most {LIMIT_MILLISECONDS} ms",
        met=added <= LIMIT_MILLISECONDS,
    )
