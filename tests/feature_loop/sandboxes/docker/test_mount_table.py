"""Which paths a container really has read-only."""

import pytest

from feature_loop.sandboxes.docker.mount_table import MountTable

TABLE = r"""30 20 0:40 / / rw,relatime master:1 - overlay overlay rw,lowerdir=/a
32 31 8:1 /shop/.ralph/view /work/.git ro,relatime - ext4 /dev/sda1 rw
31 30 8:1 /shop /work rw,relatime - ext4 /dev/sda1 rw,errors=remount-ro
33 31 8:1 /shop/.ralph/empty /work/my\040notes ro,relatime - ext4 /dev/sda1 rw
"""


def test_a_path_is_read_only_on_and_under_such_a_mount():
    paths = ["/work", "/work/.git", "/work/.git/config", "/work/.gitignore", "/work/my notes"]

    assert list(filter(MountTable(TABLE).is_read_only, paths)) == ["/work/.git", "/work/.git/config", "/work/my notes"]


@pytest.mark.parametrize(
    "cover",
    [
        "34 31 8:1 /shop /work rw - virtiofs host rw\n",
        "34 32 8:1 /shop/.git /work/.git rw - virtiofs host rw\n",
    ],
)
def test_a_covered_mount_protects_nothing(cover):
    assert not MountTable(TABLE + cover).is_read_only("/work/.git")
