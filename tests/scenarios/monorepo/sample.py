"""A team's monorepo, and the code of three features for it."""

from dataclasses import dataclass

PACKAGES = ("alembic", "pg8000", "pytest", "mkdocs")

_COMPOSE = """\
services:
  api:
    build: api
    environment:
      DATABASE_URL: postgresql+pg8000://shop:${DB_PASSWORD:-shop}@db/shop
    depends_on: [db]
  db:
    image: postgres:16
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${DB_PASSWORD:-shop}
    ports: ["5432:5432"]
    volumes: ["data:/var/lib/postgresql/data"]
volumes:
  data:
"""
_PYPROJECT = """\
[project]
name = "shop"
version = "1.0"
requires-python = ">=3.11"
dependencies = ["alembic", "pg8000"]

[dependency-groups]
dev = ["pytest"]
docs = ["mkdocs"]

[tool.uv]
environments = ["sys_platform == 'linux' and python_version == '3.11'"]
"""
_DATABASE = """\
import os

from sqlalchemy import create_engine

engine = create_engine(os.environ["DATABASE_URL"])
"""
_ORDERS = """\
from sqlalchemy import text


def place(db, item):
    return db.scalar(text("insert into orders (item) values (:item) returning id"), {"item": item})
"""
_ALEMBIC_ENV = """\
from alembic import context
from sqlalchemy import text

from shop.database import engine

with engine.begin() as connection:
    context.configure(connection=connection)
    server = connection.scalar(text("select system_identifier from pg_control_system()"))
    print(f"Server {server} is at revision {context.get_context().get_current_revision()}")
    context.run_migrations()
"""
_MIGRATION = """\
import sqlalchemy as sa
from alembic import op

revision = "{revision}"
down_revision = {parent}


def upgrade():
    op.{upgrade}


def downgrade():
    op.{downgrade}
"""
_CONFTEST = """\
import pytest

from shop.database import engine


@pytest.fixture
def db():
    with engine.connect() as connection:  # never committed
        yield connection
"""
_TEST_ORDERS = """\
from shop.orders import place


def test_each_order_gets_a_number(db):
    assert place(db, "tea") < place(db, "jam")
"""
_NODE_TEST = """\
import assert from "node:assert";
import test from "node:test";
import {{ {name} }} from "../src/{name}.js";

test("{name}", () => assert.strictEqual({name}({given}), {expected}));
"""

FILES = {
    ".gitignore": ".venv/\n__pycache__/\nnode_modules/\n",
    "compose.yaml": _COMPOSE,
    "api/pyproject.toml": _PYPROJECT,
    "api/alembic.ini": "[alembic]\nscript_location = migrations\nprepend_sys_path = .\npath_separator = os\n",
    "api/migrations/env.py": _ALEMBIC_ENV,
    "api/migrations/versions/orders.py": _MIGRATION.format(
        revision="orders",
        parent=None,
        upgrade='create_table("orders", sa.Column("id", sa.Integer, primary_key=True), sa.Column("item", sa.Text))',
        downgrade='drop_table("orders")',
    ),
    "api/shop/__init__.py": "",
    "api/shop/database.py": _DATABASE,
    "api/shop/orders.py": _ORDERS,
    "api/tests/conftest.py": _CONFTEST,
    "api/tests/test_orders.py": _TEST_ORDERS,
    "api/mkdocs.yml": "site_name: Shop\n",
    "api/docs/index.md": "# The shop's API\n",
    "web/.npmrc": "audit=false\nfund=false\nupdate-notifier=false\n",
    "web/package.json": '{"name": "web", "type": "module", "scripts": {"test": "node --test"}}\n',
    "web/package-lock.json": '{"name": "web", "lockfileVersion": 3, "packages": {"": {"name": "web"}}}\n',
    "web/src/price.js": "export function price(cents) {\n  return (cents / 100).toFixed(2);\n}\n",
    "web/test/price.test.js": _NODE_TEST.format(name="price", given=250, expected='"2.50"'),
}

_SETTER = """\
from sqlalchemy import text


def set_{column}(db, order, value):
    change = text("update orders set {column} = :value where id = :order returning {column}")
    return db.scalar(change, {{"order": order, "value": value}})
"""
_TEST_SETTER = """\
from shop.{column} import set_{column}
from shop.orders import place


def test_an_order_keeps_its_{column}(db):
    assert set_{column}(db, place(db, "tea"), "some text") == "some text"
"""


@dataclass(frozen=True)
class Feature:
    id: str
    title: str
    criterion: str
    files: dict[str, str]


def _with_a_column(number, column):
    migration = _MIGRATION.format(
        revision=column,
        parent='"orders"',
        upgrade=f'add_column("orders", sa.Column("{column}", sa.Text))',
        downgrade=f'drop_column("orders", "{column}")',
    )
    files = {
        f"api/migrations/versions/{column}.py": migration,
        f"api/shop/{column}.py": _SETTER.format(column=column),
        f"api/tests/test_{column}.py": _TEST_SETTER.format(column=column),
    }
    return Feature(f"FEAT-{number}-order-{column}", f"Order {column}", f"An order keeps its {column}.", files)


NOTE = _with_a_column("001", "note")
BADGE = Feature(
    "FEAT-002-cart-badge",
    "Cart badge",
    "The badge shows 9+ for ten items.",
    {
        "web/src/badge.js": 'export function badge(items) {\n  return items > 9 ? "9+" : String(items);\n}\n',
        "web/test/badge.test.js": _NODE_TEST.format(name="badge", given=10, expected='"9+"'),
    },
)
COUPON = _with_a_column("003", "coupon")  # its migration has the same parent as the note's
FEATURES = {feature.id: feature for feature in (NOTE, BADGE, COUPON)}
