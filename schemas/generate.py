"""Writes the JSON Schemas in this folder from the types. Run: python schemas/generate.py"""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from feature_loop.config import Config
from feature_loop.store.loop_state import LoopState
from feature_loop.store.state import State

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schemas() -> dict[str, str]:
    config = _schema(Config, "ralph.yaml")
    # As `load_config` has it: an empty file, or a key with nothing under it, means the defaults.
    config["type"] = ["object", "null"]
    for key, rule in config["properties"].items():
        if {"type": "null"} not in rule.get("anyOf", ()):
            default = {"default": rule.pop("default")} if "default" in rule else {}
            config["properties"][key] = {"anyOf": [rule, {"type": "null"}], **default}
    state = _schema(State, "feature-loop-state.json")
    # As `StateFile` has it: the keys of a feature's work stand beside the feature's own.
    feature = state["$defs"]["FeatureRecord"]["properties"]
    del feature["work"]
    feature |= state["$defs"].pop("Work")["properties"]
    documents = {"ralph.schema.json": config, "state.schema.json": state}
    documents["loop-state.schema.json"] = _schema(LoopState, "loop_state.json")
    return {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}


def _schema(kind: type, title: str) -> dict[str, Any]:
    definitions = json.loads(msgspec.json.encode(msgspec.json.schema(kind)["$defs"]), object_hook=_portable)
    return {"$schema": _DIALECT, **definitions.pop(kind.__name__), "title": title, "$defs": definitions}


def _portable(rule: dict[str, Any]) -> dict[str, Any]:
    """Editors use JavaScript's patterns, which have no `(?i)`."""
    if isinstance(pattern := rule.get("pattern"), str) and pattern.startswith("(?i)"):
        rule["pattern"] = re.sub(r"\\.|\[[^]]*]|[a-z]", lambda match: _either_case(match[0]), pattern[4:])
    return rule


def _either_case(token: str) -> str:
    inside = token.strip("[]")
    return token if "\\" in token or not inside.islower() else f"[{inside}{inside.upper()}]"


if __name__ == "__main__":
    for name, text in schemas().items():
        Path(__file__).with_name(name).write_text(text)
