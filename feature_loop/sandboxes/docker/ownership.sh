# Runs as root in a container that has the user's checkout at /work. $1 names a function below, and $2 is the agent's id.
# Only the owner changes, so the files need no list: whatever the agent owns goes back. No link is followed.
set -eu

# Further arguments: what the agent does not get.
lend() {
    agent=$1
    shift
    for kept; do
        shift
        set -- "$@" -samefile "/work/$kept" -prune -o
    done
    # Git refuses a checkout whose top folder is someone else's, so that one is shared through its group.
    chgrp "$agent" /work
    chmod g+rwx /work
    # chown would clear a set-id bit, and a hard link has other names, perhaps outside. Files may vanish meanwhile.
    find /work -mindepth 1 "$@" -uid 0 \( -type d -o -links 1 ! -perm /6000 \) -exec chown -h "$agent" {} + || true
}

# Further arguments: the top folder's group and mode.
give_back() {
    find /work -ignore_readdir_race -mindepth 1 \
        \( -uid "$1" -exec chown -h 0 {} + , -gid "$1" -exec chgrp -h "$2" {} + \)
    chgrp "$2" /work
    chmod "$3" /work
}

"$@"
