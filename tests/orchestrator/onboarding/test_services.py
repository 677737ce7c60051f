"""From Compose files and devcontainer.json to `services`, `env` and the sandbox's image."""

import json
import random

import pytest
import yaml

from feature_loop.config import ServiceConfig, load_config
from orchestrator.onboarding.compose import STAND_IN, read_project
from orchestrator.onboarding.devcontainer import find_devcontainer, toolchain_of
from orchestrator.onboarding.initialise import DOCKERFILE
from orchestrator.onboarding.services import find_services
from orchestrator.onboarding.stacks.base import Folder, Recipe

COMPOSE = """\
x-login: &login
  POSTGRES_USER: ${DB_USER:-shop}
services:
  api:
    build: api
    environment:
      - DATABASE_URL=postgresql://${DB_USER:-shop}:${DB_PASSWORD}@shop-db/shop
      - CACHE_HOST=cache
      - CACHE_PREFIX=1.10
      - CACHE_TOKEN
      - NODE_ENV=production
  db:
    image: postgres:${PG_VERSION}
    container_name: shop-db
    environment:
      <<: *login
      POSTGRES_PASSWORD: ${DB_PASSWORD:?set it}
      TZ: ${ZONE}
    healthcheck: {test: [CMD, pg_isready]}
    ports: ["127.0.0.1:5433:5432"]
    volumes: [./seed.sql:/docker-entrypoint-initdb.d/seed.sql, ./data:/var/lib/postgresql/data]
  cache: {image: "redis:7", command: [redis-server, --port, 6380]}
  search:
    image: example/search
    command: serve --name 'a b'
    healthcheck: {test: [CMD-SHELL, "curl -f localhost:$$PORT"]}
  other-db: {image: postgres}
  console: {image: adminer}
  tracing: {image: example/tracing, profiles: [debug]}
"""
API = {
    "api/pyproject.toml": "[project]\ndependencies=['alembic']",
    "api/alembic.ini": "",
    "api/test_a.py": "",
    "web/package.json": '{"scripts": {"test": "node --test", "typecheck": "tsc"}}',
}


def folder_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Folder(root, "", set(files), set(files))


def services_in(root, files):
    folder = folder_of(root, files)
    return find_services(folder, [], find_devcontainer(folder), lambda name: files.get(name, ""))


def compose(**services):
    return yaml.safe_dump({"services": services}, sort_keys=False)


@pytest.mark.parametrize(("kind", "name"), [("docker", "main_db"), ("kubernetes", "main-db")])
def test_a_service_keeps_its_name_unless_a_cluster_would_refuse_it(checkout, kind, name):
    app = {"build": ".", "environment": {"DATABASE_URL": "postgresql://app@main_db/main_db"}}
    checkout.commit({**API, "compose.yaml": compose(api=app, main_db={"image": "postgres:16"})})

    said = checkout.ralph("init", "--sandbox", kind)

    config = load_config(checkout.root)
    assert (list(config.services), config.env) == ([name], {"DATABASE_URL": f"postgresql://app@{name}/main_db"})
    assert ("`main_db` is called `main-db`" in said) is (kind == "kubernetes")


def test_a_monorepo_gets_its_services_and_nothing_of_the_users_own(checkout, monkeypatch):
    checkout.commit({**API, "compose.yaml": COMPOSE, ".env.example": "PG_VERSION=16 # or 17", ".gitignore": ".env"})
    for name in ("DB_PASSWORD", "DB_USER", "CACHE_TOKEN", "ZONE"):
        monkeypatch.setenv(name, "SECRET")
    own = {".env": "DB_PASSWORD=SECRET", ".env.example": "PG_VERSION=SECRET"}

    config = checkout.init({**own, "compose.override.yaml": compose(db={"environment": {"A": "SECRET"}})})

    login = {"POSTGRES_USER": "shop", "POSTGRES_PASSWORD": STAND_IN}
    redis = "redis-cli -p 6380 ping | grep -qE 'PONG|NOAUTH'"
    assert config.services == {
        "db": ServiceConfig("postgres:16", login, ready="pg_isready -h 127.0.0.1 -p 5432"),
        "cache": ServiceConfig("redis:7", {}, ("redis-server", "--port", "6380"), redis),
        "search": ServiceConfig("example/search", {}, "serve --name 'a b'", "curl -f localhost:$PORT"),
    }
    url = f"postgresql://shop:{STAND_IN}@db/shop"
    assert config.env == {"DATABASE_URL": url, "CACHE_HOST": "cache", "CACHE_PREFIX": "1.10"}
    assert list(config.gates) == ["api-migrate", "api-test", "web-types", "web-test"]
    assert config.gates["api-migrate"] in config.setup.splitlines()
    assert config.sandbox.hide_key
    assert "SECRET" not in checkout.said + (checkout.root / "ralph.yaml").read_text()
    for words in ("api (built here)", "other-db (port 5432", "console (", "profile debug", "not at 5433", "lacks TZ"):
        assert words in checkout.said
    assert "without ./seed.sql, since" in checkout.said


def test_the_host_is_told_what_to_do_instead(checkout):
    checkout.commit({**API, "compose.yaml": COMPOSE, ".env": "PG_VERSION=16"})

    said = checkout.ralph("init", "--sandbox", "host")

    written = (checkout.root / "ralph.yaml").read_text()
    assert not any(words in written for words in ("services:", "DATABASE_URL", "alembic", "hide_key"))
    assert "has db, cache, search, and the host sandbox starts no services" in said


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$A-${A}", "a-a"),
        ("${NONE:-${A}}/${NONE-${ALSO:-x}}", "a/x"),
        ("$$A $${A} ${PRICE}", "$A ${A} $A"),
        ("${A:+yes}${NONE:+no}", "yes"),
        ("${NONE}", None),
        ("${NONE:?missing}", None),
        ("${A:-${NONE}}", "a"),
    ],
)
def test_variables_are_filled_in_as_compose_does(tmp_path, text, value):
    folder = folder_of(tmp_path, {"compose.yml": compose(db={"environment": {"X": text}})})

    (service,) = read_project(folder, ["compose.yml"], lambda _: "\ufeffexport A=\"a\"\r\nPRICE='$A'")

    assert service.env.get("X") == value


@pytest.mark.parametrize(
    ("example", "env"),
    [
        ("DATABASE_URL=postgres://a:b@localhost:5433/c\nKEY=k", {"DATABASE_URL": "postgres://a:b@db:5432/c"}),
        ("DB_HOST=127.0.0.1\nDB_PORT=5433\nDB_NAME=db", {"DB_HOST": "db", "DB_PORT": "5432", "DB_NAME": "db"}),
        ("PGPORT=5433\nPGHOST=localhost", {"PGHOST": "db", "PGPORT": "5432"}),
        ("URL=http://localhost:3000\nENGINE=db\nLIVE=postgres://db.example.com/a", {}),
    ],
)
def test_an_app_that_runs_outside_compose_is_pointed_at_the_service(tmp_path, example, env):
    files = {"docker/docker-compose.yml": compose(db={"image": "postgres", "ports": ["5433:5432"]})}

    found = services_in(tmp_path, {**files, ".env.example": example})

    assert found.env == env
    assert ("No variable was found" in str(found.notes)) == (not env)


def test_overrides_includes_and_extends_are_merged(tmp_path):
    files = {
        "compose.yml": "include: [more/db.yml]\n" + compose(cache={"extends": {"file": "base.yml", "service": "r"}}),
        "more/db.yml": compose(db={"image": "mysql:8", "environment": ["A=1", "B=1"]}),
        "base.yml": compose(r={"image": "valkey/valkey"}),
        "compose.override.yml": compose(db={"environment": {"B": "2", "MYSQL_PASSWORD_FILE": "/run/secrets/a"}}),
    }

    kept = services_in(tmp_path, files).kept

    assert kept["db"].env == {"A": "1", "B": "2", "MYSQL_PASSWORD": STAND_IN, "MYSQL_ROOT_PASSWORD": STAND_IN}
    assert kept["cache"].image == "valkey/valkey"


def test_a_dev_container_gives_its_services_variables_and_dockerfile(checkout):
    settings = """\ufeff// A comment\r
    {"dockerComposeFile": ["stack.yml",], /* "service": "db", */ "service": "dev", "runServices": ["db"],\r
     "remoteEnv": {"URL": "http://a/*b*/,}", "MINE": "${localEnv:HOME}", "OR": "${localEnv:HOME:x}", "BIN": "/a"},}"""
    dev = {"build": {"context": "..", "dockerfile": ".devcontainer/Dockerfile"}, "environment": {"MODE": "a\nb: #"}}
    stack = compose(dev=dev, db={"image": "mongo"}, queue={"image": "example/queue"})
    files = {"devcontainer.json": settings, "stack.yml": stack, "Dockerfile": "FROM python:3.12"}

    config = checkout.init({"setup.py": "", **{f".devcontainer/{name}": text for name, text in files.items()}})

    assert (list(config.services), config.sandbox.dockerfile) == (["db"], ".devcontainer/Dockerfile")
    assert config.env == {"MODE": "a\nb: #", "URL": "http://a/*b*/,}", "OR": "x"}
    assert "dev (the dev container itself); queue (not in `runServices`)" in checkout.said
    assert not (checkout.root / DOCKERFILE).exists()


BUILD = {"dockerfile": "Dockerfile"}


@pytest.mark.parametrize(
    ("settings", "dockerfile", "manager", "kind", "words"),
    [
        ({"image": "python:3.12"}, "", "pip", "image", "python:3.12"),
        ({"image": "example.com/our/tools:1"}, "", "uv", "image", "our/tools"),
        ({"image": "python:3.12"}, "", "uv", "text", "pip install --no-cache-dir uv"),
        ({"image": "debian:12", "features": {"a/python:1": {}}}, "", "pip", "notes", "has no Python"),
        ({"build": {**BUILD, "args": {"V": "3.13"}}}, "ARG V=3\nFROM python:$V", "pip", "text", "ARG V=3.13"),
        ({"build": BUILD}, "FROM python\nCOPY a /", "pip", "dockerfile", ".devcontainer/Dockerfile"),
        ({"build": {**BUILD, "context": ".."}}, "FROM python\nCOPY a /", "pip", "notes", "another context"),
        ({"build": BUILD}, "FROM python\nRUN --mount=type=cache a", "pip", "notes", "BuildKit"),
    ],
)
def test_the_dev_containers_image_is_taken_if_it_can_serve(tmp_path, settings, dockerfile, manager, kind, words):
    files = {".devcontainer/devcontainer.json": json.dumps(settings), ".devcontainer/Dockerfile": dockerfile}
    root = folder_of(tmp_path, files)

    toolchain = toolchain_of(root, find_devcontainer(root), None, [Recipe("Python", manager)])

    assert [name for name, value in vars(toolchain).items() if value] == [kind]
    assert words in str(getattr(toolchain, kind))


def test_a_broken_file_is_named_with_its_line(checkout):
    config = checkout.init({"compose.yml": "services:\n\tdb:", ".devcontainer.json": "/*\n*/{\n'a'}"})

    assert not config.services
    assert "from compose.yml: line 2" in checkout.said
    assert "from .devcontainer.json: line 3" in checkout.said


def test_settings_of_any_shape_give_text_or_nothing(tmp_path):
    chance = random.Random(19)
    keys = "image build environment env_file command healthcheck test ports volumes depends_on profiles extends"
    keys = [*keys.split(), "networks", "aliases", "service", "path", "<<"]

    def value(depth):
        if depth and chance.random() < 0.5:
            entries = {chance.choice(keys): value(depth - 1) for _ in range(chance.randrange(4))}
            return chance.choice([entries, list(entries.values())])
        return chance.choice(["", " ", "db", "postgres", "${A}", "'", "1:2", "./a:/b", "A=db:1", "CMD", None, 5])

    for _ in range(150):
        services = {name: {"image": "redis", **{key: value(2) for key in chance.sample(keys, 4)}} for name in "ab"}
        found = services_in(tmp_path, {"compose.yml": compose(**services, app=value(3))})
        assert "\\x01" not in repr((found.kept, found.env, found.notes))


def test_doctor_names_services_that_an_older_file_lacks(checkout, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    checkout.commit({"compose.yml": compose(db={"image": "postgres"}), "ralph.yaml": ""})
    assert "compose.yml has db, which no sandbox gets" in checkout.ralph("doctor", "--quick", code=64)

    checkout.write({"ralph.yaml": "services: {}"})
    assert "compose.yml" not in checkout.ralph("doctor", "--quick", code=64)


@pytest.mark.parametrize(
    ("image", "given", "added"),
    [
        ("mysql:8", {}, {"MYSQL_ROOT_PASSWORD": STAND_IN}),
        ("postgis/postgis", {}, {"POSTGRES_PASSWORD": STAND_IN}),
        ("mariadb", {"MARIADB_ALLOW_EMPTY_ROOT_PASSWORD": "1"}, {}),
    ],
)
def test_a_database_gets_a_password_only_if_it_would_not_start_without(tmp_path, image, given, added):
    found = services_in(tmp_path, {"compose.yaml": compose(db={"image": image, "environment": given})})

    assert found.kept["db"].env == given | added


def test_a_command_that_reads_a_mounted_file_goes_with_the_mount(tmp_path):
    cache = {"image": "redis", "command": "redis-server /etc/redis/redis.conf", "volumes": ["./conf:/etc/redis/"]}
    search = {"image": "a/search", "command": ["serve", "/etc/search.d"], "volumes": ["./conf:/etc/search"]}
    search["healthcheck"] = {"test": ["CMD", "/etc/search/probe"]}

    found = services_in(tmp_path, {"compose.yaml": compose(cache=cache, search=search)})

    assert found.kept["cache"].command is None
    assert found.kept["search"] == ServiceConfig("a/search", {}, ("serve", "/etc/search.d"))
    assert [note[:7] for note in found.notes if "`command`" in note] == ["`cache`"]


def test_a_replica_set_is_asked_and_started_at_an_address_that_the_sandbox_has(tmp_path):
    start = "echo \"rs.initiate({members: [{host: 'host.docker.internal:27017'}]})\" | mongosh"
    mongo = {"image": "mongo:7", "command": "--replSet rs0 --bind_ip localhost,store", "healthcheck": {"test": start}}

    ready = services_in(tmp_path, {"compose.yaml": compose(store=mongo)}).kept["store"].ready

    assert "--host store " in ready and "host: 'store:27017'" in ready
