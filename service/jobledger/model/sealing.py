"""The stored form of a sealed (encrypted) value, and which values of a run are sealed.

A sealed value takes the place of the clear one, as a JSON string. Readers never meet it, since
they are shown the masked copy that is stored beside it.
"""

from typing import NamedTuple

from msgspec import Raw

from jobledger.model.run import Run
from jobledger.model.text import NULL

_PREFIX = b'"jobledger-sealed:'


class Sealed(NamedTuple):
    """An encrypted value. The nonce and the ciphertext are in base64."""

    key_id: str
    nonce: str
    ciphertext: str

    @property
    def stored(self) -> Raw:
        return Raw(_PREFIX + ":".join(self).encode() + b'"')


def read_sealed(value: Raw) -> Sealed | None:
    """None if the value is in clear."""
    if memoryview(value)[: len(_PREFIX)] != _PREFIX:
        return None
    parts = bytes(value)[len(_PREFIX) : -1].decode().split(":")
    return Sealed(*parts) if len(parts) == len(Sealed._fields) else None


def may_hold_secrets(run: Run) -> bool:
    return run.masked_params != NULL or run.masked_checkpoint != NULL


def secret_fields(run: Run) -> dict[str, Raw]:
    """The values from which a secret could be read, sealed or not, by the name of their field."""
    found = {}
    if run.masked_params not in (NULL, run.params):
        found["params"] = run.params
        # It is a hash of the parameters, from which a short secret could be guessed.
        if run.fingerprint is not None:
            found["fingerprint"] = Raw(f'"{run.fingerprint}"'.encode())
    if run.masked_checkpoint != NULL:
        found["checkpoint"] = run.checkpoint
    return found


def key_ids(run: Run) -> set[str | None]:
    """The keys that the run's secrets are sealed with. None stands for a secret in clear."""
    return {sealed and sealed.key_id for sealed in map(read_sealed, secret_fields(run).values())}
