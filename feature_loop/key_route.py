"""What an agent says of its API key, so that a sandbox can hide it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class KeyRoute:
    """One agent's way to its model. It names the variables that hold keys, and never holds one."""

    name: str  # the first part of its path on the proxy
    url: str  # the API's base
    url_variable: str  # tells the agent another base
    headers: Mapping[str, str]  # by the variable that holds a key: its header, up to where the key goes
    paths: Sequence[str]  # below the base; the key goes to no other
    unused: Sequence[str] = ()  # other credentials, which the agent does not need beside a key
    gateway_setting: tuple[str, str] | None = None  # if `url` is only the default: a file and key that may overrule it
