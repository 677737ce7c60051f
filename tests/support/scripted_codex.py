"""Stands in for `codex`, in its stream format. It does the scripted agent's honest work, for 1,100 tokens a call."""

import sys
from pathlib import Path


def program(python, folder, first):
    """Its text. `first` is shell that runs before the work, and prints the start of the final message.

    What it writes to descriptor 3 goes into the stream as it is.
    """
    return f"""#!/bin/sh
[ "$1" != --version ] || exit 0
cat >/dev/null
exec 3>&1
said=$({first})
signal=$("{python}" -S "{folder}/scripted_agent.py" honest)
printf '{{"type":"item.completed","item":{{"type":"agent_message","text":"%s\\\\n%s"}}}}\\n' "$said" "$signal"
echo '{{"type":"turn.completed","usage":{{"input_tokens":1000,"output_tokens":100}}}}'
"""


def install(shop, first):
    """Put it first on the shop's PATH. The shell may use $OUT."""
    (shop.out / "codex").write_text(program(sys.executable, Path(__file__).parent, f'OUT="{shop.out}"; {first}'))
    (shop.out / "codex").chmod(0o755)
