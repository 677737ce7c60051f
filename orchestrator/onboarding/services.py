"""Chooses which of a Compose project's services the tests need, and the variables by which they find them."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from feature_loop.config import CONFIG_FILE, ServiceConfig
from feature_loop.sandboxes.company import ENGINE_HOST
from orchestrator.onboarding.compose import (
    EXAMPLE_ENV_FILES,
    STAND_IN,
    Committed,
    Service,
    find_projects,
    is_filled,
    read_env_file,
    read_project,
)
from orchestrator.onboarding.devcontainer import DevContainer
from orchestrator.onboarding.stacks.base import Folder, Unreadable, items, table


@dataclass(frozen=True)
class _Server:
    """A well-known server."""

    images: str
    port: str
    ready: str
    logins: tuple[str, ...] = ()  # the image does not start without one of these variables; the first is a password


_MYSQL_LOGINS = (
    "MYSQL_ROOT_PASSWORD",
    "MYSQL_ALLOW_EMPTY_PASSWORD",
    "MYSQL_RANDOM_ROOT_PASSWORD",
    "ALLOW_EMPTY_PASSWORD",
)
# These images first run a server that only sets the database up, and a project's own health check often passes on it.
# That of PostgreSQL and MySQL listens only on a socket, and MongoDB's only on 127.0.0.1.
_SERVERS = (
    _Server(
        "postgres(ql)?|postgis|pgvector|timescaledb(-ha)?",
        "5432",
        "pg_isready -h 127.0.0.1 -p {port}",
        ("POSTGRES_PASSWORD", "POSTGRES_HOST_AUTH_METHOD", "POSTGRESQL_PASSWORD", "ALLOW_EMPTY_PASSWORD"),
    ),
    _Server("mysql(-server)?|percona(-server)?", "3306", "mysqladmin ping -h 127.0.0.1 -P {port}", _MYSQL_LOGINS),
    _Server(
        "mariadb",
        "3306",
        "$(command -v mariadb-admin || echo mysqladmin) ping -h 127.0.0.1 -P {port}",
        (*_MYSQL_LOGINS, "MARIADB_ROOT_PASSWORD", "MARIADB_ALLOW_EMPTY_ROOT_PASSWORD", "MARIADB_RANDOM_ROOT_PASSWORD"),
    ),
    _Server(
        "mongo(db)?", "27017", "$(command -v mongosh || echo mongo) --quiet --host 127.0.0.2 --port {port} --eval 1"
    ),
    _Server("redis(-stack(-server)?)?", "6379", "redis-cli -p {port} ping | grep -qE 'PONG|NOAUTH'"),
    _Server("valkey", "6379", "valkey-cli -p {port} ping | grep -qE 'PONG|NOAUTH'"),
)
_FOR_PEOPLE = re.compile(
    r"adminer|pgadmin4?|pgweb|phpmyadmin|mongo-express|redis-?(commander|insight)|kibana|grafana|prometheus|flower"
    r"|.*-(ui|exporter|dashboards)|traefik|nginx|caddy|portainer.*|watchtower"
)
_APP_NAMES = ("app", "api", "web", "backend", "frontend", "server", "worker")
_RUNTIMES = ("python", "node", "golang", "rust", "bun", "uv")
_NAME = re.compile(r"[a-z0-9]([a-z0-9_-]{0,38}[a-z0-9])?")
_VARIABLE = re.compile(r"(?!(PATH|HOME|USER|SHELL)$)[A-Za-z_][A-Za-z0-9_]*")
_HOST_VARIABLE = re.compile(r"(.*?)_?(HOST|HOSTNAME|SERVER|SERVERS|ADDR|ADDRESS)")
_ADDRESS = re.compile(r"(?P<before>^|://(?:[^/\s]*@)?|\bhost=)(?P<host>[\w.-]+)(?::(?P<port>\d+))?(?=$|[/?,;\s])")
_THIS_MACHINE = ("localhost", "127.0.0.1")
_DATA_FOLDER = re.compile(r"/var/lib/|/bitnami|/data(/|$)|.*/data/?$")


@dataclass
class Services:
    """`services` and `env` for ralph.yaml, and what the user should know of them."""

    files: list[str] = field(default_factory=list)  # where they come from
    kept: dict[str, ServiceConfig] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    own: Service | None = None  # the dev container's
    notes: list[str] = field(default_factory=list)
    has_sql: bool = False  # whether one is a database that migrations could be meant for


def find_services(
    root: Folder, folders: list[str], container: DevContainer | None, committed: Committed, for_pods: bool = False
) -> Services:
    """Take the services of the first Compose project that has any. `folders` are those of the project's parts."""
    projects = list(find_projects(root, folders))
    if container and container.compose_files:
        projects.insert(0, container.compose_files)
    found, unread = Services(), []
    for files in dict.fromkeys(map(tuple, projects)):
        try:
            services = read_project(root, list(files), committed)
        except Unreadable as error:
            unread.append(str(error))
            continue
        its_container = container if container and container.compose_files == list(files) else None
        chosen = _choose(root, list(files), services, its_container, _env_files(folders, committed), for_pods)
        chosen.own = chosen.own or found.own
        if chosen.kept or not found.files:
            found = chosen
        if found.kept:
            break
    if container:
        found.env |= {name: value for name, value in container.env.items() if not _is_a_path(value)}
    found.env = {name: value for name, value in found.env.items() if _VARIABLE.fullmatch(name)}
    found.notes += unread
    return found


def _is_a_path(value: str) -> bool:
    """Whether a value is a place in the dev container, which the sandbox lays out otherwise."""
    return value.startswith(("/", "~", "unix://"))


def _env_files(folders: list[str], committed: Committed) -> list[dict[str, str]]:
    """Return the variables in each committed `.env` file, those for tests first."""
    names = (".env.test", ".env", *EXAMPLE_ENV_FILES)
    places = dict.fromkeys(["", *folders])
    return [read_env_file(committed(posixpath.join(folder, name))) for name in names for folder in places]


def _choose(
    root: Folder,
    files: list[str],
    services: list[Service],
    container: DevContainer | None,
    env_files: list[dict[str, str]],
    for_pods: bool,
) -> Services:
    own = next((each for each in services if container and each.name == container.settings.get("service")), None)
    apps = [each for each in services if each is own or _is_the_app(each, services, root.root.name)]
    apps.sort(key=lambda each: (each is not own, "test" not in each.name))
    wanted = items(container.settings.get("runServices")) if container else []
    used = {name for app in apps for name in app.needs}

    kept: list[Service] = []
    reasons: dict[str, list[str]] = {}
    # Of two that would share a port, the one that the app uses is kept, or else the one for tests.
    for service in sorted(services, key=lambda each: (each.name not in used, "test" not in each.name)):
        if service is own:
            reason = "the dev container itself"
        elif service in apps:
            reason = "built here" if "build" in service.settings else "the project's own code"
        elif wanted and service.name not in wanted and service.name not in used:
            reason = "not in `runServices`"
        else:
            reason = _objection(service, services, apps, kept, is_wanted=service.name in wanted)
        if reason:
            reasons.setdefault(reason, []).append(service.name)
        else:
            kept.append(service)
    kept.sort(key=services.index)
    if for_pods:  # Kubernetes refuses `_` in the name of a host
        kept = [replace(each, name=each.name.replace("_", "-"), former_name=each.name) for each in kept]

    found = Services(files, {each.name.lower(): _config(each) for each in kept}, own=own)
    found.has_sql = any(server.port in ("5432", "3306") for server in map(_server, kept) if server)
    if reasons:
        left_out = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in reasons.items())
        found.notes.append(f"Left out of the services in {files[0]}: {left_out}.")
    for service in kept:
        found.notes += _differences(service)
    if own:
        found.env = {name: value for name, value in own.env.items() if not _is_a_path(value)}
    sources = [*(app.env for app in apps), *env_files]
    for service in kept:
        addresses = (_variables_for(service, source) for source in sources)
        found.env |= next(filter(None, addresses), {})
    if kept and not found.env:
        found.notes.append(
            f"No variable was found that leads the project to {', '.join(found.kept)}. If the tests need one, "
            f"such as DATABASE_URL, set it under `env` in {CONFIG_FILE}."
        )
    return found


def _server(service: Service) -> _Server | None:
    return next((server for server in _SERVERS if re.fullmatch(server.images, service.software)), None)


def _is_the_app(service: Service, services: list[Service], project: str) -> bool:
    if "build" in service.settings:
        return True
    if _server(service):
        return False
    built = {each.text("image") for each in services if "build" in each.settings} - {""}
    is_named_so = service.name in _APP_NAMES or service.software in (*_RUNTIMES, project.lower())
    return is_named_so or service.text("image") in built


def _objection(
    service: Service, services: list[Service], apps: list[Service], kept: list[Service], is_wanted: bool
) -> str:
    """Say why a service that is not the project's own is left out, or return "" if it is kept."""
    conditions = [table(each.settings, "depends_on", service.name).get("condition") for each in services]
    if (profiles := items(service.settings.get("profiles"))) and not is_wanted:
        return f"optional, in the profile {profiles[0]}" if is_filled(profiles) else "optional"
    if not service.text("image"):
        return "no committed file names its image"
    if _FOR_PEOPLE.fullmatch(service.software):
        return "a console or a proxy, not for tests"
    if any(source.endswith(".sock") for source, _ in service.mounts):
        return "needs a socket of this machine"
    if any(app.name in service.needs for app in apps):
        return "needs the app to be running"
    if "service_completed_successfully" in conditions:
        return "runs once; if the tests need that, add it to `setup`"
    if "entrypoint" in service.settings:
        return "sets `entrypoint`, which ralph cannot"
    if not _NAME.fullmatch(service.name.lower()):
        return "a name that ralph cannot give a service"
    for other in kept:
        if shared := _own_ports(service) & _own_ports(other):
            return f"port {min(shared)} is taken by {other.name}, since services share localhost"
    return ""


def _command(service: Service) -> str | tuple[str, ...] | None:
    """Return the command that replaces the image's, if there is one that can be used."""
    command = service.settings.get("command")
    if not command or not is_filled(command) or _needs_a_mount(service, command):
        return None
    if isinstance(command, list):
        return tuple(map(str, command))
    try:
        return service.text("command") if shlex.split(service.text("command")) else None
    except ValueError:
        return None


def _lost_mounts(service: Service) -> list[tuple[str, str]]:
    """Return what Compose mounts in a service, and where, apart from the folders for its data."""
    return [(source, target) for source, target in service.mounts if not _DATA_FOLDER.match(target)]


def _needs_a_mount(service: Service, command: object) -> bool:
    """Whether a command names a file that only Compose would have put in the service."""
    text = " ".join(map(str, items(command)))
    targets = (re.escape(target.rstrip("/")) for _, target in _lost_mounts(service))
    return any(re.search(rf"(?<![\w./-]){target}(?![\w.-])", text) for target in targets)


def _port(service: Service, server: _Server) -> str:
    """Return the port on which a well-known server listens."""
    command = " ".join(items(_command(service)))
    given = re.search(r"(?:--port[= ]|\bport=|(?:^| )-p )(\d+)", command)
    return given[1] if given else service.env.get("PGPORT") or service.env.get("MYSQL_TCP_PORT") or server.port


def _own_ports(service: Service) -> set[str]:
    server = _server(service)
    return {_port(service, server)} if server else set(service.ports.values())


def _config(service: Service) -> ServiceConfig:
    server = _server(service)
    ready = "" if _needs_a_mount(service, service.healthcheck) else service.healthcheck
    env: dict[str, str | int | bool] = dict(service.env)
    if server:
        asked = server.ready.format(port=shlex.quote(_port(service, server)))
        if "--bind_ip" in re.findall(r"[\w-]+", " ".join(items(_command(service)))):
            asked = asked.replace("127.0.0.2", service.name.lower())  # it listens only where it is told to
        # A replica set is often started by the health check, at an address that only Compose's network has.
        ready = f"{asked} && {ready.replace(ENGINE_HOST, service.name.lower())}" if "initiate" in ready else asked
        if server.logins and not any(map(env.get, server.logins)):
            env[server.logins[0]] = STAND_IN
    return ServiceConfig(service.text("image"), env, _command(service), ready or None)


def _differences(service: Service) -> Iterator[str]:
    """Yield a note for each way in which a service will not be as Compose starts it."""
    name = service.name.lower()
    if "_" in service.former_name:
        yield f"`{service.former_name}` is called `{name}`, since Kubernetes refuses `_` in the name of a host."
    for published, port in service.ports.items():
        if published != port:
            yield f"`{name}` answers at localhost:{port} and {name}:{port}, not at {published} as Compose publishes it."
    needs_one = _needs_a_mount(service, service.settings.get("command"))
    if mounts := [source for source, _ in _lost_mounts(service)]:
        lost = ", ".join(mounts) + (" and the `command` that reads it" if needs_one else "")
        yield (
            f"`{name}` starts without {lost}, since ralph mounts nothing in a service. "
            "If the tests need that, load it in `setup`, or put it in an image."
        )
    lacking = list(service.unset)
    if service.settings.get("command") and not (_command(service) or needs_one):
        lacking.append("`command`")
    if lacking:
        yield f"`{name}` lacks {', '.join(lacking)}, which no committed file gives in full. See `services.{name}`."
    if not _config(service).ready:
        yield f"`{name}` has no health check, so nothing waits for it. If it is slow, set `services.{name}.ready`."


def _variables_for(service: Service, source: dict[str, str]) -> dict[str, str]:
    """Pick the variables that lead to a service, with their fellows, as DB_USER is to DB_HOST.

    An address on this machine is given the service's name, so that it can never lead to the user's own database.
    """
    name, server = service.name.lower(), _server(service)
    ports = {port: port for port in _own_ports(service)} if not service.ports else service.ports
    found: dict[str, str] = {}
    for key, value in source.items():
        address, host_variable = _ADDRESS.search(value), _HOST_VARIABLE.fullmatch(key)
        if "://" in value:  # or the scheme would be taken for a host
            address = _ADDRESS.search(value, value.index("://"))
        if not address or not (address["before"] or address["port"] or host_variable):
            continue
        prefix = key.removesuffix(host_variable[2]) if host_variable else ""
        port = address["port"] or (source.get(f"{prefix}PORT") if prefix else None)
        is_local = address["host"] in _THIS_MACHINE
        if is_local and server and not port and re.match(server.images, value):
            port = server.port
        if address["host"] not in service.hostnames and not (is_local and port in ports):
            continue
        if prefix:
            found |= {other: text for other, text in source.items() if other.startswith(prefix) and other not in found}
        own_port = ports[port] if is_local and port else port
        if own_port and prefix and f"{prefix}PORT" in source:
            found[f"{prefix}PORT"] = own_port
        place = f"{name}:{own_port}" if address["port"] else name
        found[key] = value[: address.start("host")] + place + value[address.end() :]
    return found
