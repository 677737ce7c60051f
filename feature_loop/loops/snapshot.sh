# Runs in the user's own checkout, inside the sandbox. $1 is a folder of ralph's, and $2 names a function below.
# The index and the new objects are kept in that folder, so nothing is written to the user's repository.
set -eu
own=$1/snapshots
shift
git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false \
        -c core.untrackedCache=false -c core.safecrlf=false "$@"
}

mkdir -p "$own/objects"
rm -f "$own/index.lock"
# Starting from the user's index spares reading every file, and counts those that are tracked though ignored.
[ -e "$own/index" ] || cp -p "$(git rev-parse --git-path index)" "$own/index" 2>/dev/null || true
GIT_ALTERNATE_OBJECT_DIRECTORIES="\"$(git rev-parse --path-format=absolute --git-path objects)\""
export GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_INDEX_FILE="$own/index" GIT_OBJECT_DIRECTORY="$own/objects"

take() {
    git add --all --ignore-errors 2>/dev/null || true # an unreadable file, or an empty nested repository
    git write-tree
}

compare() {
    git diff-tree -r -z --name-only --no-renames "$1" "$2"
}

# Print a pack of all that the snapshots $1 and $2 hold and the user's repository does not.
pack() {
    printf '%s\n' "$1" "$2" | git pack-objects --revs --local --missing=allow-any --window=0 --quiet --stdout
}

"$@"
