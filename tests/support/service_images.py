"""Debian's PostgreSQL and Redis, in images that start as the official ones do, and an image for their clients."""

import pytest

from tests.support.engine import SERVICES_ROOTFS, Engine

POSTGRES_IMAGE = "ralph-test:postgres"
REDIS_IMAGE = "ralph-test:redis"
CLIENT_IMAGE = "ralph-test:clients"  # git, Python with psycopg2, psql and redis-cli

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/postgresql/15/bin"

# As root it takes the volume and changes user. A first server, on the unix socket alone, then creates the database.
_POSTGRES = b"""#!/bin/sh -e
case $1 in -*) set -- postgres "$@" ;; esac
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
    mkdir -p /var/run/postgresql
    chown postgres "$PGDATA" /var/run/postgresql
    chmod 700 "$PGDATA"
    exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi
if [ -z "$POSTGRES_PASSWORD" ]; then
    echo "Error: Database is uninitialized and superuser password is not specified." >&2
    exit 1
fi
user=${POSTGRES_USER:-postgres}
echo "$POSTGRES_PASSWORD" >/tmp/password
initdb --no-sync --encoding UTF8 --username "$user" --pwfile /tmp/password
pg_ctl --options "-c listen_addresses='' -c fsync=off" --wait start
sleep "${INIT_SECONDS:-0}"
[ "${POSTGRES_DB:-$user}" = postgres ] || createdb --username "$user" "${POSTGRES_DB:-$user}"
pg_ctl --wait stop
echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
exec "$@"
"""
_REDIS = b"""#!/bin/sh -e
case $1 in -*) set -- redis-server "$@" ;; esac
[ "$1" = redis-server ] || exec "$@"
chown redis .
exec setpriv --reuid redis --regid redis --init-groups "$@"
"""


def add_service_images(engine: Engine) -> None:
    changes = [f"ENV PATH={_PATH}", 'CMD ["bash"]']
    engine.client.api.import_image_from_file(str(SERVICES_ROOTFS), *CLIENT_IMAGE.split(":"), changes=changes)
    data = "/var/lib/postgresql/data"
    servers = {
        POSTGRES_IMAGE: (_POSTGRES, [f"ENV PGDATA={data}", f"VOLUME {data}", "EXPOSE 5432", 'CMD ["postgres"]']),
        REDIS_IMAGE: (_REDIS, ["WORKDIR /data", "VOLUME /data", "EXPOSE 6379", 'CMD ["redis-server"]']),
    }
    for tag, (entrypoint, lines) in servers.items():
        engine.add_programs(tag, {"entrypoint": entrypoint}, CLIENT_IMAGE, ['ENTRYPOINT ["entrypoint"]', *lines])


@pytest.fixture(scope="session")
def service_images(engine: Engine) -> None:
    """Puts the three images on the engine. For an agent beside the clients: `add_programs(..., base=CLIENT_IMAGE)`."""
    if not SERVICES_ROOTFS.exists():
        pytest.skip("PostgreSQL and Redis are missing. Run .ci/install-engine.")
    add_service_images(engine)
