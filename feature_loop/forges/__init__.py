"""Places where a change is proposed, approved and merged."""

from feature_loop.forges.base import Forge
from feature_loop.forges.github.forge import GitHubForge
from feature_loop.forges.local import LocalForge

FORGES: dict[str, type[Forge]] = {"local": LocalForge, "github": GitHubForge}
