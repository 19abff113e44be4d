"""Events go up from process to process as lines of JSON."""

from __future__ import annotations

import fcntl
import json
import os
from typing import Any

MESSAGE_LIMIT = 16_000


class Channel:
    def __init__(self, descriptor: int, lock: int | None = None) -> None:
        self.descriptor = descriptor
        self.lock = lock

    def send(self, kind: str, **fields: Any) -> None:
        data = (json.dumps({"kind": kind, **fields}) + "\n").encode()
        # Long writes to a pipe interleave, so processes that share one take turns.
        if self.lock is not None:
            fcntl.lockf(self.lock, fcntl.LOCK_EX)
        try:
            while data:
                data = data[os.write(self.descriptor, data) :]
        finally:
            if self.lock is not None:
                fcntl.lockf(self.lock, fcntl.LOCK_UN)


def shorten(text: str, limit: int = MESSAGE_LIMIT) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"
