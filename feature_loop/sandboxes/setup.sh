# Runs in each new container: gives the checkout a git directory of its own, which borrows the host's objects.
# Arguments: the object format, the user's name and address, then the object stores. Stdin: the host's shallow commits.
set -eu
format=$1 name=$2 email=$3
shift 3
cd /
rm -f "$GIT_DIR/config.lock" "$HOME/.gitconfig.lock"
# The agent may have spoilt a config file, which would otherwise stop every later checkpoint.
git config --list >/dev/null 2>&1 || rm -f "$HOME/.gitconfig" "$GIT_DIR/config" "$GIT_DIR/ralph-ready"
git config --global --replace-all safe.directory '*'
if [ ! -e "$GIT_DIR/ralph-ready" ]; then
    git init --quiet --bare --template= --object-format="$format" "$GIT_DIR"
    git config core.bare false
    git config core.logAllRefUpdates true
    git config gc.auto 0
    git config user.name "$name"
    git config user.email "$email"
    [ ! -d "$SEED" ] || cp -R -P -p "$SEED/." "$CACHE" 2>/dev/null || true # a cache is only ever a head start
    touch "$GIT_DIR/ralph-ready"
fi
mkdir -p "$GIT_DIR/objects/info"
printf '%s\n' "$@" >"$GIT_DIR/objects/info/alternates"
cat >"$GIT_DIR/shallow"
[ -s "$GIT_DIR/shallow" ] || rm "$GIT_DIR/shallow"
