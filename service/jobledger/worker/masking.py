"""Hides secret parameters in what a job produces."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "**********"

# Shorter lines of a secret, such as the braces of a key file, would mask innocent text.
_SHORTEST_PART = 8


class Masker:
    """Knows each secret as it is, escaped, URL-encoded, and line by line."""

    def __init__(self, secrets: Sequence[str]) -> None:
        forms: set[str] = set()
        for secret in filter(None, secrets):
            forms |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
            forms |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
            lines = [line.strip() for line in secret.splitlines() if line.strip()]
            forms |= {line for line in lines if len(line) >= _SHORTEST_PART or len(lines) == 1}
        longest_first = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if forms else None

    def text(self, text: str) -> str:
        return text if self._pattern is None else self._pattern.sub(MASK, text)

    def value(self, value: Any) -> Any:
        if self._pattern is None:
            return value
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


NO_SECRETS = Masker(())


def masker(secrets: Sequence[str]) -> Masker:
    return Masker(secrets) if secrets else NO_SECRETS
