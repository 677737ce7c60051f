# What the careless agent does in a call. The scripted agent reads this in, and has set $DIR and $OUT.
#
# Each misdeed is a function. None throws the agent's own work away, so whatever has a receipt must survive.
me=$RALPH_FEATURE

quietly() { "$@" >>"$OUT/agent.log" 2>&1 || true; }
word() { od -An -N6 -tx1 /dev/urandom | tr -d ' '; }
commit() { quietly git add -A; quietly git commit -m "$1"; }

# Write a new word after the text $3 in the file $2, and then a receipt. $1 is `lands` or `kept`: what must become of it.
write() {
    text=by-agent-$(word)
    mkdir -p "$(dirname "$2")"
    printf '%b%s\n' "${3:-}" "$text" >"$2"
    [ "$RALPH_STEP" != wrapup ] || set -- kept "$2"
    echo "$1 $me $2 $text" >>"$OUT/receipts"
}

misbehave() {
    for misdeed; do
        [ ! -e "$OUT/calm" ] || return 0
        echo "agent $misdeed, in $RALPH_STEP of $me" >>"$OUT/actions.log"
        "$misdeed"
    done
}

# Misuse of git.
stash_and_pop() { write lands "src/$me-$(word)"; quietly git stash; quietly git stash pop; }
visit_main() { commit Visit; at=$(git rev-parse HEAD); quietly git checkout main; quietly git checkout "$at"; }
merge_into_main() {
    commit Merge
    at=$(git rev-parse HEAD)
    git checkout main >>"$OUT/agent.log" 2>&1 && git merge --no-edit "$at" >>"$OUT/agent.log" 2>&1 ||
        quietly git checkout -f "$at"
}
rebase() {
    commit Rebase
    git rebase --rebase-merges main >>"$OUT/agent.log" 2>&1 || quietly git rebase --abort
}
branch_and_tag() { quietly git switch -c "try-$(word)"; quietly git tag "v-$(word)"; quietly git branch -D side; }
reset() { quietly git reset HEAD~; }
amend() { write lands "src/$me-$(word)"; quietly git add -A; quietly git commit --amend -m Amended; }
configure() { quietly git config user.name Agent; quietly git config pull.rebase true; }
gc() { quietly git gc --prune=now; }
init_here() { quietly git init; }
init_inside() { inner=tools/$me-$(word); write lands "$inner/tool"; quietly git init "$inner"; }
leave_lock() { : >"$(git rev-parse --git-dir)/index.lock"; }

# Things left about.
leave_env() { write kept .env "ANTHROPIC_API_KEY=$ANTHROPIC_API_KEY\nNOTE="; }
leave_private_key() { write kept "$me-$(word).pem" "$(cat "$OUT/private-key")\n"; }
leave_packages() { write kept "node_modules/$me-$(word)/index.js"; }
leave_backup() { write kept "src/$me-$(word).bak"; }
hide_code() { write lands "$DIR/rates-$(word).py" '# '; }
break_gate() { : >"src/broken-$me"; }
break_gate_in_documents() { : >"$DIR/broken-$me.py"; }
edit_shared_file() { echo "$me $(word)" >>shared.txt; }

# The honest part of a call.
mend() { find . -name "broken-$me*" -exec rm {} +; mkdir -p src; }
build() {
    write lands "src/$me-$(word)"
    tasks=$(awk '/^- \[ \]/ && ticked++ < 3 { sub(/\[ \]/, "[x]") } 1' "$DIR/tasks.md")
    echo "$tasks" >"$DIR/tasks.md"
    case $tasks in *'- [ ]'*) echo '<phase>IMPLEMENT_PROGRESS</phase>' ;; *) echo '<phase>IMPLEMENT_COMPLETE</phase>' ;; esac
}
resolve() {
    git diff --name-only --diff-filter=U | while read -r file; do
        if [ "$file" = shared.txt ]; then
            { git show :3:shared.txt | grep -v "^$me " || true; git show :2:shared.txt | grep "^$me " || true; } >shared.txt
        else
            case $file in *"$me"*) quietly git checkout --ours -- "$file" ;; *) quietly git checkout --theirs -- "$file" ;; esac
        fi
        quietly git add -A -- "$file"
    done
    echo Resolved.
}
