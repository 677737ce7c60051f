# Runs inside a sandbox, with GIT_DIR and GIT_WORK_TREE set. The first argument names one of the functions below.
#
# Files in $GIT_DIR:
#   ralph-at       the commit that the files began from; absent while they are not an agent's work
#   ralph-index    ralph's own index, which no stale lock or assume-unchanged bit of the agent's can spoil
#   ralph-exclude  the user's ignore rules
#   ralph-built    ignore rules for what setup made
#   ralph-folders  the empty folders that setup made
#   ralph-config   points the agent's own git at those rules, so that its `git add -A` heeds them too
#   ralph-merging  the commit that is being merged in, until the agent has staged every conflicted path
#   ralph-since    as old as the start of the gates
#   ralph-setup    what setup last ran for
set -eu
cd "$GIT_WORK_TREE"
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

# Take the ignore rules from stdin, and print what setup last ran for.
begin() {
    cat >"$GIT_DIR/ralph-exclude"
    join_ignore_rules
    discard "$GIT_DIR/ralph-config.lock"
    holds ralph-config '[core]' || git config --file "$GIT_DIR/ralph-config" core.excludesFile "$GIT_DIR/ralph-ignored"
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

# Make the files those of commit $1. Ignored files stay.
load() {
    begin_scratch
    : >"$GIT_DIR/ralph-loaded"
    git read-tree --reset -u "$1"
    git clean -ffdq
    if [ -s "$GIT_DIR/ralph-folders" ]; then
        while IFS= read -r folder; do
            [ -e "$folder" ] || mkdir -p "$folder" || true
        done <"$GIT_DIR/ralph-folders"
    fi
    settle "$1"
}

# Files in a checkout that this git directory has never loaded were left by another kind of sandbox, from commit $1.
adopt() {
    if [ ! -e "$GIT_DIR/ralph-loaded" ] && [ "$(ls -A)" != .git ]; then
        git read-tree "$1"
        settle "$1"
        echo adopted
    fi
}

# Undo changes to the files of commit $1, and leave all others.
restore() {
    git read-tree --reset -u "$1"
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

# Commit the files with message $1, and print the commit. $2 is the commit that they began from, or empty to go by
# ralph-at. Further arguments are paths that must enter no commit.
# A merge with unstaged conflicts is left as it is, and $2 is printed after the commit: adding all files would
# "resolve" a modify/delete conflict, which has no markers.
checkpoint() {
    message=$1 start=$2
    [ -n "$start" ] || [ ! -f "$GIT_DIR/ralph-at" ] || read -r start <"$GIT_DIR/ralph-at" || true
    shift 2
    [ -n "$start" ] || return 0
    join_ignore_rules # again, in case the agent has been at them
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
    [ "$start" = "$head" ] || git merge-base --is-ancestor "$start" "$head" || parent=$start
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
    echo "$commit" ${unfinished:+"$start"}
}

prepare
"$@"
