"""Gives a shop content that lies outside its own objects: submodules, and files in LFS."""

FROM_FILES = ("-c", "protocol.file.allow=always")


def add_submodule(shop, path, nested=None):
    """Returns the user's checkout of it. Its remote is `shop.out / "library"`."""
    remote = _remote(shop, "library")
    if nested:
        shop.git(*FROM_FILES, "submodule", "add", "-q", str(_remote(shop, "nested")), nested, cwd=remote)
        shop.git("commit", "-qm", "Nest", cwd=remote)
    shop.git(*FROM_FILES, "submodule", "add", "-q", str(remote), path)
    shop.git(*FROM_FILES, "submodule", "update", "-q", "--init", "--recursive")
    shop.git("commit", "-qm", "Add a submodule")
    return shop.root / path


def _remote(shop, name):
    folder = shop.out / name
    shop.git("init", "-q", str(folder))
    shop.git("commit", "-qm", "Begin", "--allow-empty", cwd=folder)
    (folder / "code.txt").write_text("first")
    shop.git("add", "-A", cwd=folder)
    shop.git("commit", "-qm", name, cwd=folder)
    return folder


def use_lfs(shop, files):
    """Keeps `*.png` in LFS, with the real git-lfs, and commits these files."""
    shop.git("lfs", "install", "--local")
    shop.commit({".gitattributes": "*.png filter=lfs diff=lfs merge=lfs -text\n", **files})
