# Runs inside a sandbox, with GIT_DIR and GIT_WORK_TREE set. The first argument names one of the functions below.
# It commits with `commit-tree`, since a failing hook, a stale index.lock or a nested repository would block `git commit`.
#
# Files in $GIT_DIR:
#   ralph-at       the commit that the files began from; absent while they are not an agent's work
#   ralph-index    ralph's own index, which no stale lock or assume-unchanged bit of the agent's can spoil
#   ralph-exclude  the user's ignore rules
#   ralph-built    ignore rules for what setup made
#   ralph-folders  the empty folders that setup made
#   ralph-config   points the agent's own git at those rules, so that its `git add -A` heeds them too, and keeps it
#                  from signing, which the host does
#   ralph-merging  the commit that is being merged in, until the agent has staged every conflicted path
#   ralph-since    as old as the start of the gates
#   ralph-setup    what setup last ran for
#   ralph-submodules  the paths of the submodules that ralph has filled, nested ones too, innermost first
#   ralph-modules/    their git directories, for which the same functions work
set -eu
cd "$GIT_WORK_TREE"
in_submodule=
export GIT_INDEX_FILE="$GIT_DIR/ralph-index"

git() {
    command git --no-replace-objects -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.sparseCheckout=false \
        -c core.splitIndex=false -c core.untrackedCache=false -c core.ignoreStat=false -c submodule.recurse=false \
        -c core.safecrlf=false -c core.excludesFile="$GIT_DIR/ralph-ignored" "$@"
}

# This runs between any two agent calls, so it starts a program only where there is work for it.
discard() {
    for path; do
        if [ -e "$path" ] || [ -L "$path" ]; then rm -rf "$path"; fi
    done
}

# Whether the file $1 of the git directory has the line $2.
holds() {
    [ -f "$GIT_DIR/$1" ] && read -r line <"$GIT_DIR/$1" && [ "$line" = "$2" ]
}

join_ignore_rules() {
    : >>"$GIT_DIR/ralph-built"
    cat "$GIT_DIR/ralph-exclude" "$GIT_DIR/ralph-built" >"$GIT_DIR/ralph-ignored"
}

prepare() {
    discard "$GIT_INDEX_FILE.lock" "$GIT_DIR/index.lock" "$GIT_DIR/HEAD.lock"
    if [ -L .git ] || [ ! -f .git ] || ! IFS= read -r pointer <.git || [ "$pointer" != "gitdir: $GIT_DIR" ]; then
        [ ! -d .git ] || mv .git "$(mktemp -d "$GIT_DIR/ralph-nested.XXXXXX")"
        rm -f .git
        printf 'gitdir: %s\n' "$GIT_DIR" >.git
    fi
}

# Leave the agent a clean, detached HEAD at commit $1.
settle() {
    holds HEAD "$1" || git update-ref --no-deref HEAD "$1"
    cp -p "$GIT_INDEX_FILE" "$GIT_DIR/index"
    discard "$GIT_DIR"/rebase-* "$GIT_DIR/sequencer" "$GIT_DIR"/MERGE_* "$GIT_DIR/CHERRY_PICK_HEAD" \
        "$GIT_DIR/REVERT_HEAD" "$GIT_DIR/ralph-merging"
    holds ralph-at "$1" || { echo "$1" >"$GIT_DIR/ralph-at.new" && mv "$GIT_DIR/ralph-at.new" "$GIT_DIR/ralph-at"; }
}

# Whether $1 is a folder of the checkout, and no link leads to it.
is_own_folder() {
    [ -d "./$1" ] && [ "$(cd "./$1" && pwd -P)" = "$(pwd -P)/$1" ]
}

# Run a function for the submodule at $1.
submodule() (
    is_own_folder "$1" || { echo "The submodule $1 is not a folder." >&2 && exit 1; }
    cd "./$1"
    outer=$GIT_DIR in_submodule=yes
    GIT_DIR=$outer/ralph-modules/$1.git
    GIT_INDEX_FILE=$GIT_DIR/ralph-index
    shift
    if [ "$1" != attach ]; then prepare; fi
    "$@"
)

# Run a function for each submodule that ralph has filled, unless the agent has removed or emptied it.
each_submodule() {
    [ -s "$GIT_DIR/ralph-submodules" ] || return 0
    while IFS= read -r filled <&3; do
        if is_own_folder "$filled" && [ -n "$(ls -A "./$filled")" ]; then submodule "$filled" "$@" >/dev/null; fi
    done 3<"$GIT_DIR/ralph-submodules"
}

# Record that these are the submodules to fill, and empty any other that was filled before.
list_submodules() {
    [ $# -gt 0 ] || [ -s "$GIT_DIR/ralph-submodules" ] || return 0
    : >>"$GIT_DIR/ralph-submodules"
    while IFS= read -r filled; do
        for wanted; do
            [ "$wanted" != "$filled" ] || continue 2
        done
        if is_own_folder "$filled"; then rm -rf "./$filled" && mkdir "./$filled"; fi
    done <"$GIT_DIR/ralph-submodules"
    for wanted; do printf '%s\n' "$wanted"; done >"$GIT_DIR/ralph-submodules"
}

# Give a submodule a git directory, with the object format $1 and the remote $2. Print "lacking" unless it has commit $3.
attach() {
    if [ ! -e "$GIT_DIR/ralph-ready" ]; then
        mkdir -p "$GIT_DIR"
        (unset GIT_WORK_TREE && command git init --quiet --bare --template= --object-format="$1")
        for setting in core.bare=false gc.auto=0 lfs.storage=lfs include.path=ralph-config "remote.origin.url=$2" \
            'remote.origin.fetch=+refs/heads/*:refs/remotes/origin/*' \
            "user.name=$GIT_AUTHOR_NAME" "user.email=$GIT_AUTHOR_EMAIL"; do
            git config --file "$GIT_DIR/config" "${setting%%=*}" "${setting#*=}"
        done
        : >"$GIT_DIR/ralph-ready"
    fi
    # The outer .gitignore does not reach in here, and a mere cache would make a commit that a person has to push.
    printf '%s\n' __pycache__/ '*.py[co]' '*.egg-info/' '.*_cache/' node_modules/ .DS_Store |
        cat - "$outer/ralph-exclude" | begin >/dev/null
    git cat-file -e "$3" 2>/dev/null || echo lacking
}

# Take commit $1, without its history, as a pack on stdin.
take_commit() {
    echo "$1" >>"$GIT_DIR/shallow"
    git index-pack --stdin >/dev/null
}

# Print "yes" if a repository at $1, whoever made it, has commit $2.
has_commit() {
    if git --git-dir="./$1/.git" cat-file -e "$2" 2>/dev/null; then echo yes; fi
}

# Set up the filter for LFS. Stdin is the script to use where there is no git-lfs.
lfs_filter() {
    cat >"$GIT_DIR/ralph-lfs"
    discard "$GIT_DIR/config.lock"
    git config --remove-section filter.lfs 2>/dev/null || true
    if command -v git-lfs >/dev/null; then
        git config filter.lfs.process 'git-lfs filter-process'
        git config lfs.skipDownloadErrors true
    else
        git config filter.lfs.clean 'sh "$(git rev-parse --git-dir)/ralph-lfs" clean'
        git config filter.lfs.smudge 'sh "$(git rev-parse --git-dir)/ralph-lfs" smudge'
    fi
    git config filter.lfs.required true
}

lfs_list() {
    [ ! -d "$GIT_DIR/lfs/objects" ] || find "$GIT_DIR/lfs/objects" -type f
}

# Take LFS objects as a tar archive on stdin. None is in its place before it is whole.
lfs_take() {
    discard "$GIT_DIR/lfs/incoming"
    mkdir -p "$GIT_DIR/lfs/incoming"
    cd "$GIT_DIR/lfs/incoming"
    tar -xmf -
    for object in objects/*/*/*; do
        mkdir -p "../${object%/*}"
        mv "$object" "../$object"
    done
}

lfs_give() {
    cat "$GIT_DIR/lfs/$1"
}

# Take the ignore rules from stdin, and print what setup last ran for.
begin() {
    cat >"$GIT_DIR/ralph-exclude"
    join_ignore_rules
    if ! holds ralph-config '[commit]'; then
        discard "$GIT_DIR/ralph-config.new.lock"
        printf '%s\n' '[commit]' 'gpgSign = false' '[tag]' 'gpgSign = false' >"$GIT_DIR/ralph-config.new"
        git config --file "$GIT_DIR/ralph-config.new" core.excludesFile "$GIT_DIR/ralph-ignored"
        mv "$GIT_DIR/ralph-config.new" "$GIT_DIR/ralph-config"
    fi
    [ ! -f "$GIT_DIR/ralph-setup" ] || cat "$GIT_DIR/ralph-setup"
}

# Setup or a gate is about to run: what it writes is nobody's work.
begin_scratch() {
    discard "$GIT_DIR/ralph-at"
    : >"$GIT_DIR/ralph-since"
}

# Print the elements of the XML files that the gates have written, one a line, as far as they bear on JUnit's counts.
reports() {
    find . \( -name node_modules -o -name .venv \) -prune -o -type f -name '*.xml' -newer "$GIT_DIR/ralph-since" \
        -exec cat {} + | grep -oE '<(testsuite|testcase|skipped)([ />]|$)' | tr -d '</> ' | sort | uniq -c
}

# Start a merge of commit $1, leaving its conflicts in the files and in the agent's index.
merge() {
    mv "$GIT_DIR/ralph-at" "$GIT_DIR/ralph-at.new"
    git update-index -q --refresh
    git -c rerere.enabled=false -c merge.conflictStyle=diff3 merge --no-commit --no-ff --no-verify-signatures "$1" >&2 ||
        [ -e "$GIT_DIR/MERGE_HEAD" ]
    cp -p "$GIT_INDEX_FILE" "$GIT_DIR/index"
    echo "$1" >"$GIT_DIR/ralph-merging"
    mv "$GIT_DIR/ralph-at.new" "$GIT_DIR/ralph-at"
}

# Make the files those of commit $1. Ignored files stay. Further arguments are submodules: if there are any, the files
# count as work only once the host has filled them, and called `settle`.
load() {
    commit=$1
    shift
    begin_scratch
    list_submodules "$@"
    : >"$GIT_DIR/ralph-loaded"
    git read-tree --reset -u "$commit"
    git clean -ffdq
    if [ -s "$GIT_DIR/ralph-folders" ]; then
        while IFS= read -r folder; do
            [ -e "$folder" ] || mkdir -p "$folder" || true
        done <"$GIT_DIR/ralph-folders"
    fi
    [ $# -gt 0 ] || settle "$commit"
}

# Files in a checkout that this git directory has never loaded were left by another kind of sandbox, from commit $1.
# Further arguments are the filters that the user requires, which run on the host and not in a container.
adopt() {
    if [ ! -e "$GIT_DIR/ralph-loaded" ] && [ "$(ls -A)" != .git ]; then
        commit=$1
        shift
        git read-tree "$commit"
        for filter; do adopt_filtered "$filter"; done
        settle "$commit"
        echo adopted
    fi
}

# Keep the files of filter $1 from being committed without it, which would decrypt them, or with it applied twice.
adopt_filtered() {
    filtered=$(git -c core.quotePath=false ls-files -- ":(attr:filter=$1)")
    [ -n "$filtered" ] || return 0
    if ! git config "filter.$1.required" >/dev/null; then
        echo "They were checked out through the filter $1, which does not run here. Pass --sandbox host." >&2
        exit 1
    fi
    printf '%s\n' "$filtered" | while IFS= read -r file; do
        if [ -f "$file" ] && [ "$(git hash-object --no-filters -- "$file")" = "$(git rev-parse ":0:$file")" ]; then
            git checkout-index -f -- "$file"
        fi
    done
}

# The user's `git gc` may have pruned objects that this git directory borrowed. Write them again from the files. If the
# agent's commits still lack some, count the files as work begun from commit $1, which the user's repository holds.
mend() {
    [ -f "$GIT_DIR/ralph-at" ] || return 0
    git read-tree --empty
    git add --all
    git write-tree >/dev/null
    [ ! -e "$GIT_DIR/ralph-merging" ] || return 0
    if ! git rev-list --objects --quiet HEAD "$(cat "$GIT_DIR/ralph-at")" --not "$1" 2>/dev/null; then
        git read-tree "$1"
        settle "$1"
    fi
}

# Undo changes to the files of commit $1, and leave all others.
restore() {
    git read-tree --reset -u "$1"
    each_submodule restore HEAD
}

# Remove what was compiled from the files listed on stdin. Python tells versions apart only by their size and their
# second, and tsc leaves behind the output of a file that has gone.
drop_compiled() {
    since=$GIT_DIR/ralph-setup
    [ -f "$since" ] || since=$GIT_DIR/ralph-exclude
    while IFS= read -r file; do
        file=./$file
        name=${file##*/}
        case $name in
        *.py) discard "${file%/*}/__pycache__/${name%.py}".*.pyc ;;
        *) [ -e "$file" ] || { ignored_files "${name%.*}.*js" && ignored_files '*.tsbuildinfo'; } | discard_newer "$since" ;;
        esac
    done
}

# Remove those of the files listed on stdin that are newer than the file $1.
discard_newer() {
    while IFS= read -r made; do
        find "./$made" -newer "$1" -exec rm -f {} +
    done
}

ignored_files() {
    git -c core.quotePath=false ls-files --others --ignored --exclude-standard -- ":(glob)**/$1" ':(exclude)*node_modules/*'
}

# Write stdin to the file $1, unless a link would take it out of the checkout.
place() {
    folder=$(dirname "./$1")
    until [ -d "$folder" ]; do folder=$(dirname "$folder"); done
    case $(cd "$folder" && pwd -P)/ in "$(pwd -P)"/*) ;; *) return 0 ;; esac
    mkdir -p "$(dirname "./$1")"
    rm -f "./$1"
    (umask 077 && cat >"./$1")
    [ "$2" = plain ] || chmod u+x "./$1"
}

untracked() {
    git -c core.quotePath=false --literal-pathspecs ls-files --others --exclude-standard "$@"
}

# Print the files in setup's folder $1, so that what the agent adds to it is work. Git would take too long over a rule
# for each file of a tree of packages, so print such a folder itself.
files_made_in() {
    files=$(untracked -- "$1")
    if [ "$(printf '%s\n' "$files" | wc -l)" -gt 1000 ]; then
        printf '%s\n' "$1"
    else
        [ -z "$files" ] || printf '%s\n' "$files"
        find "./$1" -type d -empty >>"$GIT_DIR/ralph-folders"
    fi
}

# Setup has run for $1. Keep what it made, and keep that out of commits.
built() {
    each_submodule built "$1"
    untracked --directory | while IFS= read -r made; do
        case $made in */) files_made_in "$made" ;; *) printf '%s\n' "$made" ;; esac
    done | sed 's/[][*? \\]/\\&/g; s,^,/,' >>"$GIT_DIR/ralph-built"
    join_ignore_rules
    echo "$1" >"$GIT_DIR/ralph-setup"
}

forget_setup() {
    rm -f "$GIT_DIR/ralph-setup"
}

# git records a repository inside the checkout as a bare pointer, or fails on it. Its files are work too.
# $1 is the commit that the files began from, and $2 equals it if the index holds nothing new.
unnest() {
    [ "$1" != "$2" ] && git diff-index --cached --raw --no-renames --diff-filter=A "$1" | grep -q '^:000000 160000' &&
        git diff-index --cached --name-only --no-renames --diff-filter=A -z "$1" | xargs -0 sh -c '
            for path; do
                if [ -d "$path" ] && ! grep -qsF "path = $path" .gitmodules; then
                    git -c core.fsmonitor=false -c core.hooksPath=/dev/null update-index --force-remove -- "$path"
                fi
            done' sh
    while git ls-files --others --exclude-standard | grep -Eq '/"?$'; do
        git ls-files --others --exclude-standard -z | xargs -0 sh -ec '
            for path; do
                case $path in */) mv "./$path.git" "$(mktemp -d "$GIT_DIR/ralph-nested.XXXXXX")" ;; esac
            done' sh
    done
}

# Commit the files with message $1, and print the commit, after "lfs" if there are LFS objects.
# $2 is the commit that they began from, or empty to go by
# ralph-at. Further arguments are paths that must enter no commit.
# A merge with unstaged conflicts is left as it is, and $2 is printed after the commit: adding all files would
# "resolve" a modify/delete conflict, which has no markers.
checkpoint() {
    message=$1 start=$2
    [ -n "$start" ] || [ ! -f "$GIT_DIR/ralph-at" ] || read -r start <"$GIT_DIR/ralph-at" || true
    shift 2
    [ -n "$start" ] || return 0
    join_ignore_rules # again, in case the agent has been at them
    each_submodule checkpoint "$message" ''
    head=$start
    holds HEAD "$start" || head=$(git rev-parse --quiet --verify 'HEAD^{commit}') || head=$start
    theirs= unfinished=
    if [ -e "$GIT_DIR/ralph-merging" ] && cmp -s "$GIT_DIR/ralph-merging" "$GIT_DIR/MERGE_HEAD"; then
        theirs=$(cat "$GIT_DIR/ralph-merging")
        cp -p "$GIT_DIR/index" "$GIT_INDEX_FILE"
        unfinished=$(git ls-files --unmerged)
    else
        git read-tree --reset "$head"
    fi
    # An ignored file is work if the agent staged it on purpose. A broken index of its own must not stop the rest.
    staged=$(GIT_INDEX_FILE="$GIT_DIR/index" && git ls-files --cached --ignored --exclude-standard) || true
    [ -z "$staged" ] || printf '%s\n' "$staged" | git update-index --add --remove --replace --stdin || true
    unnest "$start" "$theirs$head$staged"
    git add --all
    parent=$head
    # A submodule may be moved to any commit, such as an older release.
    [ "$start" = "$head" ] || [ -n "$in_submodule" ] || git merge-base --is-ancestor "$start" "$head" || parent=$start
    if [ $# -gt 0 ]; then
        git --literal-pathspecs rm -rfq --cached --ignore-unmatch -- "$@"
        [ -z "$(git --literal-pathspecs rev-list --full-history "$start..$head" -- "$@")" ] || parent=$start
    fi
    tree=$(git write-tree)
    commit=$parent
    if [ -n "$theirs" ] || [ "$tree" != "$(git rev-parse "$parent^{tree}")" ]; then
        commit=$(git commit-tree "$tree" -p "$parent" ${theirs:+-p "$theirs"} -m "$message")
    fi
    [ -n "$unfinished" ] || settle "$commit"
    [ ! -d "$GIT_DIR/lfs/objects" ] || echo lfs
    echo "$commit" ${unfinished:+"$start"}
}

prepare
"$@"
