"""The git directory that a container gets in place of the user's, which may hold credentials in many of its files.

The host writes it, and the container can only read it.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from feature_loop.repo import Repo
from feature_loop.sandboxes.checkout import ignore_rules

_SETTINGS = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)$"
_SUBMODULE = "160000"
# A file's owner, inode and change time may differ inside, and git would then read every file every time.
_CONFIG = """[extensions]
objectFormat = {format}
[core]
repositoryFormatVersion = 1
checkStat = minimal
trustCtime = false
"""


class GitView:
    def __init__(self, repo: Repo, folder: Path, stores: Iterable[str]) -> None:
        self._repo, self._folder, self._stores = repo, folder, list(stores)
        self._git_dir = Path(repo.git("rev-parse", "--absolute-git-dir"))
        self._index_seen: object = None

    def create(self) -> None:
        repo = self._repo
        for name in (".", "refs", "info", "objects", "objects/info"):
            (self._folder / name).mkdir(exist_ok=True)
            (self._folder / name).chmod(0o755)
        settings = repo.run("config", "--get-regexp", _SETTINGS).stdout.decode(errors="replace")
        config = _CONFIG.format(format=repo.object_format)
        config += "".join(f"{key} = {value}\n" for key, value in re.findall(r"(?m)^core\.(\w+) (\w+)$", settings))
        self._write("config", config.encode())
        self._write("objects/info/alternates", "".join(f"{store}\n" for store in self._stores).encode())

    def refresh(self, unseen: Sequence[str]) -> None:
        """Catch up with the user, who may commit at any time. Git is to take no notice of the `unseen` paths."""
        repo = self._repo
        branch = repo.current_branch()
        head = f"ref: refs/heads/{branch}" if branch else repo.git("rev-parse", "HEAD")
        self._write("HEAD", os.fsencode(f"{head}\n"))
        self._write("packed-refs", repo.run("for-each-ref", "--format=%(objectname) %(refname)").stdout)
        self._write("info/exclude", ignore_rules(repo, unseen))
        for name in ("shallow", "info/attributes"):
            if (source := repo.common_dir / name).exists():
                self._write(name, source.read_bytes())
            else:
                (self._folder / name).unlink(missing_ok=True)
        self._copy_index(unseen)

    def _copy_index(self, unseen: Sequence[str]) -> None:
        source, copy = self._git_dir / "index", self._folder / "index"
        if not source.exists():
            copy.unlink(missing_ok=True)
            return
        written = source.stat()
        if (version := (written.st_ino, written.st_ctime_ns, *unseen)) == self._index_seen:
            return
        self._write("index", source.read_bytes())
        copy.with_suffix(".lock").unlink(missing_ok=True)
        # An empty working tree, so that git on the host reads nothing that the agent wrote.
        with tempfile.TemporaryDirectory(prefix="ralph-") as nothing:
            env = {"GIT_DIR": str(self._git_dir), "GIT_INDEX_FILE": str(copy), "GIT_WORK_TREE": nothing}
            git, whole = Repo(Path(nothing)).git, ("-c", "index.sparse=false", "-c", "core.splitIndex=false")
            entries = (line.split("\t", 1) for line in git("ls-files", "-z", "--stage", env=env).split("\0")[:-1])
            folders = tuple(f"{name}/" for name in unseen)
            # A submodule's git directory is not in the view, and git would stop at that.
            skipped = "".join(
                f"{path}\0"
                for info, path in entries
                if info.endswith(" 0") and (info.startswith(_SUBMODULE) or f"{path}/".startswith(folders))
            )
            flags = ("--force-write-index", "--no-untracked-cache", "--skip-worktree", "-z", "--stdin")
            git(*whole, "update-index", *flags, stdin=os.fsencode(skipped), env=env)
        copy.chmod(0o644)
        os.utime(copy, ns=(written.st_atime_ns, written.st_mtime_ns))  # git distrusts entries as new as the index
        self._index_seen = version

    def _write(self, name: str, content: bytes) -> None:
        (self._folder / name).write_bytes(content)
        (self._folder / name).chmod(0o644)
