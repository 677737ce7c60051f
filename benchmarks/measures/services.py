"""Measures what services add to a sandbox, beyond their own start."""

import os
import time
from collections.abc import Iterator
from statistics import median

import pytest

from benchmarks.table import Bench, Row
from feature_loop.config import ServiceConfig
from feature_loop.sandboxes.services import Services, variables
from tests.support.box import Box
from tests.support.contained_shop import ContainedShop
from tests.support.engine import BASE_IMAGE, SERVICES_ROOTFS
from tests.support.service_images import POSTGRES_IMAGE, REDIS_IMAGE, add_service_images

_TARGET_SECONDS = 1
_SERVICES = {
    "db": ServiceConfig(POSTGRES_IMAGE, {"POSTGRES_PASSWORD": "test"}, ready="pg_isready -h 127.0.0.1"),
    "cache": ServiceConfig(REDIS_IMAGE, ready="redis-cli ping"),
}


def added_time(bench: Bench) -> Iterator[Row]:
    """Takes from the life of a sandbox with services that of one without, and the services' own start."""
    if not SERVICES_ROOTFS.exists():
        pytest.skip("PostgreSQL and Redis are missing. Run .ci/install-engine.")
    shop = bench.shop()
    assert isinstance(shop, ContainedShop)
    add_service_images(shop.engine)
    os.environ["DOCKER_HOST"] = shop.engine.url
    _life_of_a_sandbox(shop, {})  # the first makes the cache's volume
    rounds = [
        (_life_of_a_sandbox(shop, _SERVICES), _life_of_a_sandbox(shop, {}), _start_of_the_services(shop))
        for _ in bench.repeats(7)
    ]
    together, sandbox, services = map(median, zip(*rounds, strict=True))
    added = together - sandbox - services
    yield Row(
        "Time that PostgreSQL and Redis add to a sandbox, beyond their own start",
        f"{added:.1f} s ({together:.1f} s together; alone, {services:.1f} s and the sandbox {sandbox:.1f} s)",
        target=f"at most {_TARGET_SECONDS} s",
        met=added <= _TARGET_SECONDS,
    )


def _life_of_a_sandbox(shop: ContainedShop, services: Services) -> float:
    """Times a sandbox from its opening to its removal."""
    box = Box("docker", {"work": BASE_IMAGE, "proxy": BASE_IMAGE}, shop, (), services=services)
    began = time.monotonic()
    box.checkout.load(box.start)
    box.sh("true")
    box.sandbox.destroy()
    return time.monotonic() - began


def _start_of_the_services(shop: ContainedShop) -> float:
    """Times the services as plain containers, until all are ready."""
    began = time.monotonic()
    containers = [
        shop.engine.client.containers.run(
            service.image, environment=variables(service), network_mode="none", detach=True
        )
        for service in _SERVICES.values()
    ]
    for container, service in zip(containers, _SERVICES.values(), strict=True):
        while container.exec_run(service.ready).exit_code:
            time.sleep(0.05)
    took = time.monotonic() - began
    for container in containers:
        container.remove(v=True, force=True)
    return took
