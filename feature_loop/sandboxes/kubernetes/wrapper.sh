# Runs commands in a pod, one after another. For each, stdin brings a line of `MARK SCRIPT_SIZE TOTAL_SIZE MODE`, then a
# script and its input, so that no credential is in the request's address, and so in the cluster's audit log.
# While the command runs, an empty line interrupts it, and the end of stdin kills it. In the mode `dialogue`, a line
# that ends in `|` is more of its input, and `.` is the end of that.
#
# Kubernetes reports success for a command whose node has died, and may drop the end of its output. So only the
# trailer on both streams says that it ended, and this stays until ralph hangs up.
file=/ralph/own/request
exec 3<&0
trap : INT TERM HUP # a script may signal its whole process group
follow() {
    trap '' INT TERM HUP PIPE
    while IFS= read -r line; do
        case $line in
        '') kill -INT -1 ;;
        .) exec >/dev/null ;;
        *) printf '%s\n' "${line%?}" ;;
        esac
    done
    kill -9 -1
}
while read -r mark script total mode; do
    case $mode in plain | dialogue) ;; *) continue ;; esac # it was meant for a command that has ended
    kill -9 -1 2>/dev/null # every process but this one and the pod's first, however it was detached
    head -c "$total" >"$file" && [ "$(wc -c <"$file")" -eq "$total" ] || exit
    commands=$(head -c "$script" "$file")
    tail -c "+$((script + 1))" "$file" >"$file.input"
    exec 4<"$file.input"
    rm -f "$file" "$file.input"
    # Without `exec` the follower keeps copies of the streams, which would stay open if this shell were killed.
    if [ "$mode" = dialogue ]; then
        mkfifo "$file.$mark" || exit
        { exec <&3 >"$file.$mark" 2>/dev/null; cat <&4; follow; } &
        exec 4<"$file.$mark"
        rm -f "$file.$mark"
    else
        { exec <&3 >/dev/null 2>&1; follow; } &
    fi
    (eval "$commands") <&4 3<&- 4<&-
    code=$?
    { kill -9 -1; wait; } 2>/dev/null
    exec 4<&-
    printf '\0%s %s\n' "$mark" "$code"
    printf '\0%s %s\n' "$mark" "$code" >&2
done
