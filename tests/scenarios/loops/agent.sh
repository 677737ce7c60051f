#!/bin/sh
# Stands in for `claude`, in its stream format. The Nth call of a step runs $OUT/STEP.N, or else $OUT/STEP.
# A script prints the final message; or, starting with {, a stream of its own.
OUT=${0%/*}
N=1
while [ -e "$OUT/seen.$RALPH_STEP.$N" ]; do N=$((N + 1)); done
: >"$OUT/seen.$RALPH_STEP.$N"
cat >"$OUT/prompt.last"
cp "$OUT/prompt.last" "$OUT/prompt.$RALPH_STEP.$N"
printf '%s\n' "$@" >"$OUT/argv.$RALPH_STEP"
echo "$RALPH_STEP" >>"$OUT/steps"

build() { echo "$RALPH_STEP $N" >>built.txt; }
status() { printf -- '---LOOP_STATUS---\nSTATUS: %s\nTASKS_COMPLETED_THIS_LOOP: 1\nRECOMMENDATION: %s\n---END_LOOP_STATUS---\n' "$1" "${2:-Go on}"; }
edit() { awk "$2" "$1" >"$OUT/edited" && cat "$OUT/edited" >"$1"; }
tick() { edit "$1" '!done && sub(/\[ \]/, "[x]") { done = 1 } 1'; }
step() { sed -n 's/.*Your step is \*\*\([^ ]*\) .*/\1/p' "$OUT/prompt.last"; }
mark() { edit "${2:-task_plan.md}" "\$2 == \"$(step)\" { sub(/⏳|🔄|❌/, \"$1\") } 1"; }
clean() { echo '<review>{"details": []}</review>'; }
finds() { echo "<review>{\"details\": [{\"severity\": \"$1\", \"file\": \"app.txt\", \"line\": $N, \"message\": \"$2\"}]}</review>"; }
hang() { : >"$OUT/hanging"; sleep 600 >/dev/null & wait; }

script=$OUT/$RALPH_STEP.$N
[ -e "$script" ] || script=$OUT/$RALPH_STEP
. "$script" >"$OUT/message.$$" || exit
message=$(cat "$OUT/message.$$")
case $message in "{"*) printf '%s\n' "$message"; exit ;; esac
text=$(printf '%s\n' "$message" | sed 's/[\\"]/\\&/g; s/$/\\n/' | tr -d '\n')
printf '{"type": "assistant", "message": {"content": [{"type": "text", "text": "%s"}]}}\n' "$text"
printf '{"type": "result", "subtype": "success", "is_error": false, "result": "%s", "total_cost_usd": 0.01}\n' "$text"
