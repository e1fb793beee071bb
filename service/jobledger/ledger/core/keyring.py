"""Seals and opens a run's secrets with the keys in `secret_keys`, using AES-256-GCM.

The `Ledger` seals every run that it writes. Whoever needs the values asks for the `opened` run.
"""

import hmac
import secrets
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw, json
from msgspec.structs import replace
from pydantic import SecretStr

from jobledger.model.errors import Conflict
from jobledger.model.run import Run
from jobledger.model.sealing import Sealed, key_ids, may_hold_secrets, read_sealed, secret_fields

_NONCE_BYTES = 12


class Keyring:
    """The first key seals, and all of them open. With no key, secrets stay in clear."""

    def __init__(self, keys: Sequence[SecretStr]) -> None:
        self._keys = {_derived(it, "id").hex()[:8]: _derived(it, "key") for it in keys}
        self.ids = tuple(self._keys)

    def lacks(self, run: Run) -> str | None:
        """The id of a key that the run needs, and that is not here."""
        if not may_hold_secrets(run):
            return None
        return min((it for it in key_ids(run) if it and it not in self._keys), default=None)

    def sealed(self, run: Run) -> Run:
        """The run with no secret in clear. What is sealed already stays as it is."""
        if not may_hold_secrets(run):
            return run
        clear = {name: it for name, it in secret_fields(run).items() if not read_sealed(it)}
        return _with(run, {name: self._seal(it, run) for name, it in clear.items()})

    def opened(self, run: Run) -> Run:
        """The run with its secrets in clear. Raises `Conflict` if a key is missing."""
        if not may_hold_secrets(run):
            return run
        sealed = {name: read_sealed(it) for name, it in secret_fields(run).items()}
        return _with(run, {name: self._open(it, run) for name, it in sealed.items() if it})

    def resealed(self, run: Run) -> Run:
        """The run with all its secrets under the first key."""
        return self.sealed(self.opened(run))

    def _seal(self, value: Raw, run: Run) -> Raw:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        key_id, nonce = self.ids[0], secrets.token_bytes(_NONCE_BYTES)
        data = AESGCM(self._keys[key_id]).encrypt(nonce, bytes(value), run.job.encode())
        return Sealed(key_id, b64encode(nonce).decode(), b64encode(data).decode()).stored

    def _open(self, value: Sealed, run: Run) -> Raw:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if (key := self._keys.get(value.key_id)) is None:
            raise Conflict(
                "secret_key_missing",
                f"the secrets of run {run.id} are sealed with the key {value.key_id}, which this "
                "process lacks: add it to secret_keys",
                run_id=run.id,
            )
        try:
            nonce, data = b64decode(value.nonce), b64decode(value.ciphertext)
            return Raw(AESGCM(key).decrypt(nonce, data, run.job.encode()))
        except (InvalidTag, ValueError):
            raise Conflict(
                "secret_damaged",
                f"the sealed secrets of run {run.id} were changed in the store: submit it anew",
                run_id=run.id,
            ) from None


def _derived(key: SecretStr, purpose: str) -> bytes:
    return hmac.digest(key.get_secret_value().encode(), f"jobledger {purpose}".encode(), "sha256")


def _with(run: Run, values: Mapping[str, Raw]) -> Run:
    fields: dict[str, Any] = dict(values)
    if "fingerprint" in values:
        fields["fingerprint"] = json.decode(values["fingerprint"])
    return replace(run, **fields) if fields else run
