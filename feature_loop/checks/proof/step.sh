#!/bin/sh
# Stands in for a program that a gate's scripts call. It records the call, and fails if told to.
name=${0##*/}
PATH=$RALPH_PATH
case $name in
npm | pnpm)
    export npm_config_script_shell="$RALPH_STAND_INS/script-shell"
    exec "$name" "$@"
    ;;
script-shell)
    printf 'script\t%s\n' "${npm_lifecycle_event-}" >>"$RALPH_STAND_INS/calls"
    PATH=$RALPH_STAND_INS:$PATH exec sh "$@"
    ;;
esac

# Options that only change what is printed do not make another step of it.
step=$name
for word; do
    case $word in -q | -qq | -v | -vv | --quiet | --verbose | --colo*r=* | --tb=* | --durations=*) ;; *) step="$step $word" ;; esac
done
step=$(printf %s "$step" | tr '\n\t' '  ')
surroundings=$({ pwd && env | grep -Ev '^(npm_|RALPH_|_=|SHLVL=|OLDPWD=|MAKELEVEL=)' | sort; } | cksum)
printf '%s\t%s\n' "$surroundings" "$step" >>"$RALPH_STAND_INS/calls"
[ "$step" != "$RALPH_FAILING" ] || exit 1

# A script needs the answers of these to find its way.
case $name in
awk | basename | cat | cut | dirname | find | git | grep | head | ls | readlink | realpath | sed | sort | tail | tr | uname | wc)
    exec "$name" "$@"
    ;;
esac
