"""Says what a pass of the gates depends on, and so for how long it stays good."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from feature_loop.checks.audit.files import matches
from feature_loop.config import CONFIG_FILE, Config, GateConfig
from feature_loop.git.pathnames import is_document
from feature_loop.git.repo import FOLDER, Repo
from feature_loop.project.project import Project
from feature_loop.sandboxes.checkout import copied_files
from feature_loop.store.record import GateResult

_Files = dict[str, tuple[str, str]]  # the mode and the object, by path


def code_key(project: Project, commit: str) -> str:
    """A digest of all that the gates' verdict on a commit depends on. The features' documents are left out."""
    config = project.config
    features = PurePosixPath(config.features_dir)
    on_the_way = dict(zip(reversed(features.parents), features.parts, strict=True))
    tree = [
        (str(folder), name, entry.mode, entry.oid)
        for folder in features.parents
        for name, entry in project.repo.children(commit, str(folder)).items()
        if entry.mode != FOLDER or name != on_the_way[folder]
    ]
    for path, entry in project.repo.code_among_documents(commit, config.features_dir).items():
        if path != config.index_path:
            tree.append(("", path, entry.mode, entry.oid))
    return digest([tree, config.gates, *_surroundings(project)])


def everyday_key(key: str) -> str:
    """The key under which code is remembered that has passed all but the landing gates. Nothing lands on it."""
    return f"{key}/everyday"


def gate_keys(project: Project, commit: str) -> dict[str, str]:
    """For each gate that has `paths`, a digest of all that its own verdict on a commit depends on."""
    gates = _with_paths(project.config)
    if not gates:
        return {}
    files, surroundings = _code(project.repo, project.config, commit), _surroundings(project)
    return {name: digest([name, gate.run, _watched(gate, files), *surroundings]) for name, gate in gates.items()}


def standing(keys: Mapping[str, str], passes: Mapping[str, GateResult]) -> dict[str, GateResult]:
    """The passes that are still good for these keys, by gate."""
    return {name: passes[key] for name, key in keys.items() if key in passes}


def untouched_gates(project: Project, old: str, new: str) -> list[str]:
    """The gates whose `paths` are the same in two commits."""
    before = gate_keys(project, old)
    return [name for name, key in gate_keys(project, new).items() if key == before[name]]


def dead_glob_warnings(repo: Repo, config: Config, commit: str) -> Iterator[str]:
    """Warn of each glob in a gate's `paths` that matches no file."""
    for name, gate in _with_paths(config).items():
        for glob in _dead_globs(gate, _code(repo, config, commit)):
            yield (
                f"`{glob}` in the `paths` of the gate `{name}` matches no file, so that gate runs for every change. "
                f"Correct it in {CONFIG_FILE}."
            )


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _surroundings(project: Project) -> list[object]:
    """What every gate depends on, besides its command and the tree."""
    config = project.config
    copied = [
        (str(file), digest(file.read_bytes())) for file in copied_files(project.repo, config.copy) if file.is_file()
    ]
    return [config.setup, config.env, config.services, config.sandbox, project.settings.prepared, copied]


def _with_paths(config: Config) -> dict[str, GateConfig]:
    return {name: gate for name, gate in config.gate_settings.items() if gate.paths}


def _code(repo: Repo, config: Config, commit: str) -> _Files:
    return {
        path: (entry.mode, entry.oid)
        for path, entry in repo.files(commit).items()
        if path != config.index_path and not is_document(path, config.features_dir)
    }


def _watched(gate: GateConfig, files: _Files) -> _Files:
    """The files in a gate's paths. A glob that matches none may be a typo, so it stands for them all."""
    if _dead_globs(gate, files):
        return files
    return {path: file for path, file in files.items() if any(matches(path, glob) for glob in gate.paths)}


def _dead_globs(gate: GateConfig, files: _Files) -> list[str]:
    return [glob for glob in gate.paths if not any(matches(path, glob) for path in files)]
