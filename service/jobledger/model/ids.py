"""Run ids: at most 128 characters of ID_ALPHABET, so each fits a URL and any store's key."""

import itertools
import re
import secrets
import string

from jobledger.model.text import digest

ID_ALPHABET = "".join(sorted(string.ascii_letters + string.digits + "-._~:@"))

_FIT = re.compile(r"(?!\.{1,2}\Z)[A-Za-z0-9._~:@-]{1,128}")
_sequence = itertools.count()


def is_id(text: str) -> bool:
    return _FIT.fullmatch(text) is not None


def new_id(now: int) -> str:
    """Ids made in one microsecond sort in order of creation, so a batch keeps its order."""
    return f"{now:014x}{next(_sequence) % 16**8:08x}{secrets.token_hex(5)}"


def derived_id(*cause: str) -> str:
    """The same cause gives the same id, which makes a repeat a plain conflict."""
    return digest(*cause)


def idempotent_id(idempotency_key: str) -> str:
    """The id of the run that a submit with this key makes. The Django backend predicts it."""
    return derived_id("idempotency", idempotency_key)


def job_key(job: str, key: str) -> str:
    """An idempotency key that gives the same id whoever submits the job, so it can be predicted."""
    return f"job:{job}/{key}"


def foreign_id(sent: str) -> str:
    """The id under which a run that another system named `sent` is kept."""
    return sent if is_id(sent) else f"x-{digest('foreign', sent)}"
