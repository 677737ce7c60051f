"""Log files under .ralph/logs, with credentials masked."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|HEADERS", re.IGNORECASE)
_SHORTEST_SECRET = 8  # masking a value such as "1" would garble every log

LARGEST_LOG = 32 << 20  # characters that one call or gate may add to a file
TRANSCRIPT = "transcript.log"
LOOP_LOG = "loop.log"


class Logs:
    """One feature's folder of logs."""

    def __init__(self, folder: Path, variables: Mapping[str, str] = {}) -> None:
        self.folder = folder
        self._written: Counter[str] = Counter()
        secrets = {v for name, v in variables.items() if _SECRET_NAME.search(name) and len(v) >= _SHORTEST_SECRET}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def append(self, name: str, text: str) -> None:
        if (written := self._written[name]) > LARGEST_LOG:
            return
        if not written:
            self.folder.mkdir(parents=True, exist_ok=True)
        self._written[name] += len(text)
        with (self.folder / name).open("a", encoding="utf-8", errors="replace") as file:
            file.write(self.mask(text))
            if self._written[name] > LARGEST_LOG:
                file.write(f"[The rest is left out: this output is over the limit of {LARGEST_LOG >> 20} MB.]\n")
