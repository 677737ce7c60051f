"""Recipes for Go, Rust, and anything with a Makefile."""

import re

from orchestrator.onboarding.stacks.base import Folder, Recipe

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MAKE_TARGETS = {"build": ("build", "all"), "test": ("test", "tests", "check")}  # by gate, the best first
_FIRST_STRICT_GO = 21  # before 1.21, the `go` line was only advice


def go(folder: Folder) -> Recipe | None:
    """Return the recipe of a Go module, if the folder has one."""
    if not folder.has("go.mod"):
        return None
    minors = re.findall(r"^(?:go |toolchain go)1\.(\d{1,3})", folder.text("go.mod"), re.M)
    minor = max(map(int, minors), default=0)
    image = f"golang:1.{minor}" if minor >= _FIRST_STRICT_GO else "golang:1"
    layer = f"COPY --from={image} /usr/local/go /usr/local/go\nENV PATH=/usr/local/go/bin:$PATH"
    setup = [] if folder.has("vendor/modules.txt") else ["go mod download"]
    gates = {"vet": "go vet ./...", "test": "go test ./..."}
    return Recipe("Go", "go", setup, gates, [layer], image, locks={"go.sum": "go mod tidy"})


def rust(folder: Folder) -> Recipe | None:
    """Return the recipe of a Cargo package or workspace, if the folder has one."""
    if not folder.has("Cargo.toml"):
        return None
    pin = folder.pin("rust-toolchain.toml") or folder.pin("rust-toolchain")
    pinned = re.search(r"""^(?:channel *= *["'])?(1\.\d+(?:\.\d+)?)""", pin, re.M)
    image = f"rust:{pinned[1] if pinned else 1}"
    layer = (
        f"COPY --from={image} /usr/local/cargo /usr/local/cargo\n"
        f"COPY --from={image} /usr/local/rustup /usr/local/rustup\n"
        "ENV RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH"
    )
    test = "cargo test --workspace" if "workspace" in folder.data("Cargo.toml") else "cargo test"
    locks = {"Cargo.lock": "cargo update --workspace"}
    return Recipe("Rust", "cargo", ["cargo fetch"], {"test": test}, [layer], image, locks=locks)


def make(folder: Folder) -> Recipe | None:
    """Return the recipe of a Makefile that has a target to build or to test."""
    text = next(filter(None, map(folder.text, MAKEFILES)), "")
    targets = set()
    for names in re.findall(r"^([\w .-]+):(?![:=]*=)", text, re.M):
        targets.update(names.split())
    gates = {}
    for gate, candidates in _MAKE_TARGETS.items():
        present = [name for name in candidates if name in targets]
        if present:
            gates[gate] = f"make {present[0]}"
    return Recipe("Make", "make", [], gates) if gates else None
