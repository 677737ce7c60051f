# Runs one command in a pod. Stdin brings a line of `MARK SCRIPT_SIZE TOTAL_SIZE`, then a script and its input, so that
# no credential is in the request's address, and so in the cluster's audit log.
#
# Kubernetes reports success for a command whose node has died, and may drop the end of its output. So only the
# trailer on both streams says that it ended, and this waits for a line that says that both have arrived.
read -r mark script total || exit
kill -9 -1 2>/dev/null # every process but this one and the pod's first, however it was detached
file=/ralph/own/request
head -c "$total" >"$file" && [ "$(wc -c <"$file")" -eq "$total" ] || exit
commands=$(head -c "$script" "$file")
tail -c "+$((script + 1))" "$file" >"$file.input"
exec 3<&0 <"$file.input"
rm -f "$file" "$file.input"
{ read -r _; kill -9 -1; } <&3 >/dev/null 2>&1 & # ralph has hung up, or died
trap : INT
(eval "$commands") 3<&-
code=$?
kill -9 -1 2>/dev/null
printf '\0%s %s\n' "$mark" "$code"
printf '\0%s %s\n' "$mark" "$code" >&2
read -r _ <&3
