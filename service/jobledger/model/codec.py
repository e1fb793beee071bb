"""Encodes records as the bytes that stores keep (UTF-8 JSON, with no NUL), and decodes them.

The `read_` functions are for stores, and never raise for damaged bytes.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, get_args

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model.changes import Record, RecordKey, RunWrite
from jobledger.model.indexes import Summary
from jobledger.model.lifecycle import start
from jobledger.model.limits import KIB
from jobledger.model.logs import LogLine
from jobledger.model.reported.events import Event
from jobledger.model.run import PRIORITIES, STATES, Claim, Origin, Run
from jobledger.model.text import NULL
from jobledger.model.unreadable import DECODE_ERRORS, Unreadable

# The `Raw` fields of a run that can be large and seldom change. Past APART_BYTES in all, a run of
# format 2 has them in a *part*, which a store keeps beside the body and need not write again.
APART_FIELDS = ("params", "masked_params", "after")
APART_BYTES = KIB
# The `params` of a body that has a part, so that a lost part is never read as "no parameters".
APART_MARK = '"stored apart"'
_APART = Raw(APART_MARK.encode())
_WITHOUT_PART = dict.fromkeys(APART_FIELDS, NULL) | {"params": _APART}
_apart_values = attrgetter(*APART_FIELDS)
_ORIGINS = get_args(Origin)

encode = json.Encoder().encode
decode_event = json.Decoder(Event).decode
decode_run = json.Decoder(Run).decode
_decode_claim = json.Decoder(Claim).decode
_decode_labels = json.Decoder(dict[str, str]).decode
_decode_line = json.Decoder(LogLine).decode
_decode_part = json.Decoder(dict[str, Raw]).decode
_decode_record = json.Decoder(Record).decode

Data = bytes | str


def part_size(run: Run | None) -> int:
    """About how many bytes the run's part takes. 0 if it has none."""
    if run is None or run.format < 2:
        return 0
    size = len(run.params) + len(run.masked_params) + len(run.after)
    return size if size > APART_BYTES or run.params == _APART else 0


def encode_body(run: Run) -> bytes:
    """The run without what is in its part."""
    return encode(replace(run, **_WITHOUT_PART) if part_size(run) else run)


def changed_part(write: RunWrite) -> bytes | None:
    """The part to store with this write. None leaves the stored one, and b"" removes it."""
    before, after = write.before, write.after
    if before and before.format == after.format and _apart_values(before) == _apart_values(after):
        return None
    if not part_size(after):
        return b"" if part_size(before) else None
    return encode(dict(zip(APART_FIELDS, _apart_values(after), strict=True)))


def read_run(
    id: str,
    created_at: int,
    revision: int,
    body: Data,
    part: Data | None = None,
    claim: Data | None = None,
) -> Run | Unreadable:
    """The run in `body` and `part`, after `claim` if there is one.

    A store that claims on its server keeps the claim beside the unchanged body until the next
    commit replaces both, and so needs no copy of the transition.
    """
    try:
        run = decode_run(body)
        if run.id != id:
            raise ValueError("it holds another run")
        if run.format > 1 and run.params == _APART:
            if not part:
                raise ValueError("its parameters are missing")
            run = replace(run, **_decode_part(part))
        return start(run, _decode_claim(claim)) if claim else run
    except DECODE_ERRORS as error:
        return Unreadable("run", id, error, created_at, revision)


def started(due: Iterable[Run | Unreadable], claim: Claim) -> list[Run | Unreadable]:
    """The answer to a claim that took `due`: the runs in lane order, then the unreadable ones."""
    found = list(due)
    runs = [it for it in found if isinstance(it, Run)]
    runs.sort(key=lambda run: (PRIORITIES.index(run.priority), run.due_at, run.id))
    answer: list[Run | Unreadable] = [start(run, claim) for run in runs]
    if len(runs) < len(found):
        answer += (it for it in found if not isinstance(it, Run))
    return answer


def read_entry(
    time: int,
    id: str,
    job: str,
    queue: str,
    origin: Any,
    state: Any,
    expires_at: int | None,
    labels: Data,
) -> Summary | Unreadable:
    try:
        if origin not in _ORIGINS or state not in STATES:
            raise ValueError(f"unknown origin or state: {origin}, {state}")
        return Summary(time, id, job, queue, origin, state, _decode_labels(labels), expires_at)
    except DECODE_ERRORS as error:
        return Unreadable("index entry", id, error, time)


def read_event(time: int, key: str, body: Data) -> Event | Unreadable:
    try:
        return decode_event(body)
    except DECODE_ERRORS as error:
        return Unreadable("event", key, error, time)


def read_record(key: RecordKey, time: int, revision: int, data: Data) -> Record:
    """Decodes a small record.

    A damaged record gets an empty body. It still holds its key, and its reader refuses it.
    """
    try:
        return _decode_record(data)
    except DECODE_ERRORS:
        return Record(*key, time, revision, Raw(b""))


def read_lines(numbered: Iterable[tuple[int, Data]]) -> Iterator[tuple[int, LogLine]]:
    """Those of the lines that can be decoded."""
    for number, data in numbered:
        try:
            yield number, _decode_line(data)
        except DECODE_ERRORS:
            continue
