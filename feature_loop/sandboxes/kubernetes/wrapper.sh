# Runs commands in a pod, one after another. For each, stdin brings a line of `MARK SCRIPT_SIZE TOTAL_SIZE`, then a
# script and its input, so that no credential is in the request's address, and so in the cluster's audit log.
# A line that comes while the command runs interrupts it, and the end of stdin kills it.
#
# Kubernetes reports success for a command whose node has died, and may drop the end of its output. So only the
# trailer on both streams says that it ended, and this stays until ralph hangs up.
file=/ralph/own/request
exec 3<&0
trap : INT TERM HUP # a script may signal its whole process group
while read -r mark script total; do
    kill -9 -1 2>/dev/null # every process but this one and the pod's first, however it was detached
    head -c "$total" >"$file" && [ "$(wc -c <"$file")" -eq "$total" ] || exit
    commands=$(head -c "$script" "$file")
    tail -c "+$((script + 1))" "$file" >"$file.input"
    exec 4<"$file.input"
    rm -f "$file" "$file.input"
    { trap '' INT TERM HUP; while read -r _; do kill -INT -1; done; kill -9 -1; } <&3 >/dev/null 2>&1 &
    (eval "$commands") <&4 3<&- 4<&-
    code=$?
    { kill -9 -1; wait; } 2>/dev/null
    exec 4<&-
    printf '\0%s %s\n' "$mark" "$code"
    printf '\0%s %s\n' "$mark" "$code" >&2
done
