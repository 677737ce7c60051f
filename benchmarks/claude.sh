#!/bin/sh
# The benchmarks' `claude`, for both tools. To implement NAME it runs the repository's work/NAME.sh, and commits.
set -e
[ "$1" != --version ] || exit 0
began=$(date +%s.%N)
cat >/dev/null

# ralph names the feature in a variable. ralphy's prompt is the last argument, and ends with the task's title.
for prompt; do :; done
feature=${RALPH_FEATURE:-${prompt##* }}
folder=$RALPH_FEATURE_DIR
case $prompt in
"You are resolving a git merge conflict"*) step=resolve feature=- ;;
*) step=${RALPH_STEP:-implement} ;;
esac

# It does every step that ralph offers.
for part in ${RALPH_STEPS:-$step}; do
    case $part in
    interview)
        printf '%s\n' '' '## Technical Decisions' '' '| # | Question | Decision | Notes |' '|---|---|---|---|' \
            '| 1 | Where? | Here | - |' >>"$folder/spec.md"
        message='<phase>INTERVIEW_COMPLETE</phase>'
        ;;
    analysis)
        {
            printf '%s\n' --- 'depth: light' 'confidence: high' 'risky_assumptions: []' 'red_flags: []' ---
            printf '\n## %s. Step\n\nSome real thinking about this feature.\n' 1 2 5 11
        } >"$folder/analysis.md"
        message='<phase>ANALYSIS_COMPLETE</phase>'
        ;;
    plan)
        printf '# Design\n\nOne file.\n' >"$folder/design.md"
        printf -- '- [ ] T%s Task %s\n' 1 1 2 2 3 3 >"$folder/tasks.md"
        message='<phase>PLAN_COMPLETE</phase>'
        ;;
    implement | fix | replan)
        # shellcheck source=/dev/null
        . "./work/$feature.sh"
        echo "$began" >>"$feature.txt"
        message='<phase>IMPLEMENT_COMPLETE</phase>'
        if [ -n "$folder" ]; then
            sed -i -z 's/\[ \]/[x]/; s/\[ \]/[x]/; s/\[ \]/[x]/' "$folder/tasks.md"
            if grep -qF '[ ]' "$folder/tasks.md"; then message='<phase>IMPLEMENT_PROGRESS</phase>'; fi
        fi
        git add -A
        git commit -qm "Build $feature"
        ;;
    resolve)
        git diff --name-only --diff-filter=U | while read -r file; do
            sed -i -E '/^[<|=>]{7}/d' "$file"
            git add "$file"
        done
        [ -n "$folder" ] || git commit -q --no-edit # as ralphy's prompt asks
        message='Kept both sides.'
        ;;
    wrapup)
        mkdir -p "$folder/context"
        printf '# Wrap-up\n\nBuilt.\n\n## Learnings\n\n- Lesson of %s\n' "$feature" >"$folder/context/wrap_up.md"
        message=${message:-<phase>WRAPUP_COMPLETE</phase>}
        ;;
    *)
        echo "No script for the step $part" >&2
        exit 1
        ;;
    esac
done

printf '{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}\n' "$message"
ticks=$(awk '{ print $14 + $15 + $16 + $17 }' /proc/$$/stat) # processor time, with that of its children
fields=$(printf '"feature":"%s","step":"%s","ticks":%s,"began":%s' "$feature" "$step" "$ticks" "$began")
clock=$(date '+{"type":"system","subtype":"clock",'"$fields"',"ended":%s.%N}')
# ralph logs the stream, also from a container. ralphy does not, so it is given a file for this line.
printf '%s\n' "$clock" >>"${CLOCK_FILE:-/dev/null}"
printf '%s\n' "$clock"
printf '{"type":"result","subtype":"success","is_error":false,"result":"%s","total_cost_usd":0.01,%s}\n' \
    "$message" '"usage":{"input_tokens":100,"output_tokens":10}'
