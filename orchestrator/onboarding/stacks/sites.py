"""Finds documentation sites, which would publish a backlog inside their source, or fail on it."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.onboarding.stacks.base import NOT_THE_PRODUCT, Folder

_SETTINGS = re.compile(r"(?:[^/]+/){0,3}(conf\.py|mkdocs\.ya?ml|docusaurus\.config\.[cm]?[jt]s)")
_SPHINX_SETTING = re.compile(r"^(extensions|html_theme|master_doc|root_doc)\b", re.M)
_SPHINX_READS_MARKDOWN = re.compile(r"""myst|recommonmark|m2r|["']\.md["']""")
# Setting `exclude` replaces Docusaurus's own list.
_DOCUSAURUS_EXCLUDES = (
    "**/_*.{js,jsx,ts,tsx,md,mdx}",
    "**/_*/**",
    "**/*.test.{js,jsx,ts,tsx}",
    "**/__tests__/**",
)


@dataclass(frozen=True)
class Site:
    """A documentation site. Its paths count from the top of the repository."""

    tool: Literal["Sphinx", "MkDocs", "Docusaurus"]
    file: str  # of its settings
    text: str  # of that file
    source: str  # the folder of its pages; "." for the top

    def holds(self, folder: str) -> bool:
        return self.source == "." or f"{folder}/".startswith(f"{self.source}/")


def find_sites(root: Folder) -> list[Site]:
    """List the repository's sites, the shallowest first."""
    files = (file for file in root.files if _SETTINGS.fullmatch(file) and not NOT_THE_PRODUCT.search(file))
    sites = []
    for file in sorted(filter(str.isprintable, files), key=lambda name: (name.count("/"), name)):
        folder, name = posixpath.split(file)
        text = root.text(file)
        if name.startswith("mkdocs"):
            named = re.search(r"""^docs_dir: *["']?([^"'#\n]*[^"'#\s])""", text, re.M)
            sites.append(Site("MkDocs", file, text, _joined(folder, named[1] if named else "docs")))
        elif name.startswith("docusaurus"):
            named = re.search(r"""\bdocs"?: *\{(?:[^{}]|\{[^{}]*\})*?\bpath"?: *["']([^"'\n]+)""", text)
            sites.append(Site("Docusaurus", file, text, _joined(folder, named[1] if named else "docs")))
        elif _SPHINX_SETTING.search(text) or root.has(
            *(posixpath.join(folder, f"index.{end}") for end in ("rst", "md"))
        ):
            sites.append(Site("Sphinx", file, text, folder or "."))
    return sites


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def site_warnings(root: Folder, features_dir: str) -> Iterator[str]:
    """Yield a warning, with the line that cures it, for each site that would take in the features folder."""
    for site in find_sites(root):
        if not site.holds(features_dir) or (site.tool == "Sphinx" and not _SPHINX_READS_MARKDOWN.search(site.text)):
            continue
        inside = posixpath.relpath(features_dir, site.source)
        if not _is_excluded(site, inside):
            yield (
                f"{site.tool} would publish the backlog in {features_dir}, and may fail on it. {_cure(site, inside)}"
            )


def _is_excluded(site: Site, folder: str) -> bool:
    """Whether a setting that leaves files out names this folder, or one above it."""
    settings = {
        "Sphinx": r"^exclude_patterns\b[^\]\)\n]*(?:\n[ \t][^\]\)\n]*)*",
        "MkDocs": r"^(?:exclude_docs|draft_docs):.*(?:\n(?:[ \t].*)?)*",
        "Docusaurus": r"\bexclude\"?: *\[[^\]]*",
    }
    listed = "\n".join(re.findall(settings[site.tool], site.text, re.M))
    steps = folder.split("/")
    names = "|".join(re.escape("/".join(steps[: depth + 1])) for depth in range(len(steps)))
    return bool(re.search(rf"""["'\s](?:/|\*\*/)?(?:{names})[/*]*(?:["'\s]|$)""", listed))


def _cure(site: Site, folder: str) -> str:
    if folder == ".":
        return "Move the backlog to a folder of its own, and set `features` to its index."
    if site.tool == "Sphinx":
        operator = "+=" if re.search(r"^exclude_patterns *[:=]", site.text, re.M) else "="
        return f"Add at the end of {site.file}: exclude_patterns {operator} {json.dumps([folder])}"
    if site.tool == "Docusaurus":
        if re.search(r"\bexclude\"?:", site.text):
            return f"Add to the docs' `exclude` in {site.file}: {json.dumps(f'{folder}/**')}"
        return (
            f"Add to the `docs` options in {site.file}: exclude: {json.dumps([*_DOCUSAURUS_EXCLUDES, f'{folder}/**'])},"
        )
    if re.search("^exclude_docs:", site.text, re.M):
        return f"Add as a line of `exclude_docs` in {site.file}: /{folder}/"
    return f"Add at the end of {site.file}: exclude_docs: /{folder}/"
