"""Gives a shop content that git does not store as it is: submodules, files in LFS, and encrypted files."""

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


def use_cipher(shop, files, folder="--git-dir"):
    """Keeps `*.vault` behind a required filter whose key is in the git directory, as git-crypt's is."""
    shop.write({".git/vault/key": "n-za-m"})
    cipher = f'key=$(cat "$(git rev-parse {folder})/vault/key") && tr a-z "$key"'
    for name, value in {"clean": cipher, "smudge": cipher, "required": "true"}.items():
        shop.git("config", f"filter.vault.{name}", value)
    shop.commit({".gitattributes": "*.vault filter=vault\n", **files})
