"""Finds text in a run's id, job, parameters, result or error, in any letter case."""

import json
import re

from jobledger.model.codec import APART_MARK
from jobledger.model.run import Run
from jobledger.model.text import NULL

# What JSON writes as it is, and every store can put in lower case.
_PLAIN = re.compile(r"[ !#-\[\]-~]+")
# Every body that holds a secret has a field of such a name.
_SECRET_MARK = '"masked_'
# Words for `Store.sift_runs` that let every run with a secret pass.
SECRET_CLUES = (_SECRET_MARK, APART_MARK)


def mentions(run: Run, text: str) -> bool:
    """Secrets are left out: the parameters are searched as readers see them."""
    params = run.params if run.masked_params == NULL else run.masked_params
    values = "\0".join(bytes(it).decode() for it in (params, run.result) if it != NULL)
    words = [run.id, run.job, values]
    if error := run.error:
        words += f"{error.type}: {error.message}", error.traceback or ""
    # Within a JSON string, a quote or a backslash is escaped.
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return _folded(text) in _folded("\0".join(words)) or _folded(escaped) in _folded(values)


def clues(text: str) -> list[str]:
    """Words for `Store.sift_runs`: the stored body of any run that mentions `text` holds one.

    A run with a secret always passes, so neither a page's cursor nor its time tells of the secret.
    The list is empty if the text gives no clue.
    """
    # An error's type and message are stored apart.
    pieces = [piece.strip(": ") for it in _PLAIN.findall(text) for piece in it.split(": ")]
    longest = max(pieces, key=len, default="")
    return [longest.lower(), *SECRET_CLUES] if longest else []


def _folded(text: str) -> str:
    # Greek has two small forms of one capital letter.
    return text.lower().replace("ς", "σ")  # noqa: RUF001
