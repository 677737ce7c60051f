# Git's `clean` and `smudge` filters for LFS, where there is no git-lfs. It lies in the git directory, and uses only
# the objects there.
set -eu
store=${0%/*}/lfs
version='version https://git-lfs.github.com/spec/v1'
mkdir -p "$store/tmp"
input=$(mktemp "$store/tmp/ralph.XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))

is_pointer() {
    [ "$size" -lt 1024 ] && IFS= read -r line <"$input" && [ "$line" = "$version" ]
}

folder_of() {
    printf '%s/objects/%.2s/%.2s' "$store" "$1" "${1#??}"
}

clean() {
    if [ "$size" = 0 ] || is_pointer; then
        cat "$input"
    else
        oid=$(sha256sum <"$input" 2>/dev/null || shasum -a 256 <"$input")
        oid=${oid%% *}
        mkdir -p "$(folder_of "$oid")"
        mv "$input" "$(folder_of "$oid")/$oid"
        printf '%s\noid sha256:%s\nsize %s\n' "$version" "$oid" "$size"
    fi
}

smudge() {
    if is_pointer && oid=$(sed -n 's/^oid sha256://p' "$input") && [ -f "$(folder_of "$oid")/$oid" ]; then
        cat "$(folder_of "$oid")/$oid"
    else
        cat "$input"
    fi
}

"$1"
