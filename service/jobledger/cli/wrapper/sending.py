"""Sends a run's record: live while its command runs, and later from the spool."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jobledger.cli.wrapper.lines import Lines
from jobledger.cli.wrapper.service import NotDelivered, Service
from jobledger.cli.wrapper.spool import Entry, Record, Spool

BACKGROUND_SECONDS = 86_400

_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 5


def warn(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"jobledger exec: {text}\n".encode(errors="replace"))


class Reporter:
    """Sends the start, the log, heartbeats and the outcome, from a thread of its own."""

    def __init__(self, service: Service, spool: Spool, record: Record, lines: Lines) -> None:
        self._service = service
        self._spool = spool
        self._record = record
        self._lines = lines
        self._entry: Entry | None = None
        self._failure: NotDelivered | None = None
        self._disk_error: OSError | None = None
        self._beat_at = 0.0
        # Keeps batches in order, and ahead of the outcome.
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._save()
        self._thread.start()
        self._wake_sender()

    def finish(self, end: dict[str, Any], seconds: float) -> None:
        """Waits that long for the service to take the rest, and then leaves it to the spool."""
        with self._lock:
            self._next_batch()
            self._record.end = end
        self._save()
        self._ended.set()
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._hand_over()
        elif self._entry is not None:
            with suppress(OSError):
                self._entry.remove()

    def _hand_over(self) -> None:
        # The thread must not send a later batch than the one that the file begins with.
        self._lock.acquire()
        self._save()
        cause = self._failure or f"{self._service.url} has not answered yet"
        if self._entry is None or self._disk_error:
            warn(f"the run is not recorded: {cause}, and the spool failed: {self._disk_error}")
            return
        if self._failure:
            warn(f"{cause}: the run's record waits in {self._spool.folder}")
        self._entry.close()
        self._wake_sender()

    def _save(self) -> None:
        self._disk_error = None
        try:
            if self._entry is None:
                self._entry = self._spool.add(self._record)
            else:
                self._entry.save(self._record)
        except OSError as error:
            self._disk_error = error

    def _wake_sender(self) -> None:
        with suppress(OSError):
            if dropped := self._spool.trim():
                warn(f"{self._spool.folder} is full: dropped the oldest records ({dropped})")
            if self._spool.has_waiting() and (lock := self._spool.sender_lock()):
                lock.close()
                _start_background_sender(self._service, self._spool)

    def _next_batch(self) -> None:
        if lines := self._lines.take():
            self._record.batches.append((os.urandom(8).hex(), lines))

    def _run(self) -> None:
        while True:
            try:
                if self._send():
                    return
                self._failure = None
            except NotDelivered as failure:
                self._failure = failure
                if self._ended.is_set():
                    time.sleep(_PAUSE_SECONDS)
            self._ended.wait(_PAUSE_SECONDS)

    def _send(self) -> bool:
        """Sends what there is, and says whether that included the outcome."""
        service, record = self._service, self._record
        if record.start is not None:
            _send_events(service, record.start)
            record.start = None
        if record.end is None and time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + self._beat()
        with self._lock:
            if not record.batches:
                self._next_batch()
            end = record.end
        # The log goes first, since those who follow it stop at the run's end.
        _send_batches(service, record, self._pass_lock)
        if end is not None:
            _send_events(service, end)
        return end is not None

    def _pass_lock(self) -> None:
        """Blocks for good once `_hand_over` has left the record to the spool."""
        with self._lock:
            pass

    def _beat(self) -> float:
        """Sends a heartbeat, and says in how many seconds the next is due."""
        try:
            answer = self._service.post(f"/v1/runs/{self._record.run_id}/heartbeat", {})
        except NotDelivered as failure:
            if not failure.is_final:
                raise
            # The run was deleted, or the service takes no heartbeats before an upgrade.
            return 60
        return float(answer.get("lease_seconds", 0)) / 3


def flush(service: Service, spool: Spool) -> int:
    """Sends the records that wait, and says how many. Raises `NotDelivered`.

    A record that is refused stays in the spool, and the later ones are sent all the same.
    """
    sent, refusal = 0, None
    for entry in spool.waiting():
        try:
            sent += _send_entry(service, entry)
        except NotDelivered as failure:
            if not failure.is_refusal:
                raise
            refusal = refusal or failure
    if refusal is not None:
        raise refusal
    return sent


def flush_patiently(service: Service, spool: Spool, seconds: float) -> None:
    """Tries until the spool is empty or the time is up, unless another process already does."""
    deadline, pause = time.monotonic() + seconds, _PAUSE_SECONDS
    # It looks again without the lock, for a record whose wrapper found the lock taken.
    while spool.has_waiting() and (lock := spool.sender_lock()):
        with lock:
            while spool.has_waiting():
                try:
                    flush(service, spool)
                except NotDelivered as failure:
                    # A sender with a bad token makes way for the next, whose token may be good.
                    if failure.is_about_token or time.monotonic() >= deadline:
                        raise
                    time.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def _send_entry(service: Service, entry: Entry) -> bool:
    if (record := entry.read()) is not None:
        # Together, so that a run which ended long ago is never seen as running.
        _send_events(service, *filter(None, (record.start, record.end)))
        _send_batches(service, record, lambda: entry.save(record))
    entry.remove()
    return record is not None


def _send_events(service: Service, *events: dict[str, Any]) -> None:
    for rejection in service.post("/v1/events", {"events": events}).get("rejected", ()):
        if rejection.get("code") == "job_not_allowed":
            # One spool may hold the records of several tokens, so this one waits for its own.
            raise NotDelivered(rejection["detail"], {"status": 403})
        warn(f"the service rejected an event: {rejection['detail']}")


def _send_batches(service: Service, record: Record, after_each: Callable[[], None]) -> None:
    while record.batches:
        key, lines = record.batches[0]
        try:
            _send_batch(service, record.run_id, key, lines)
        except NotDelivered as failure:
            if not failure.is_final:
                raise
        del record.batches[0]
        after_each()


def _send_batch(service: Service, run_id: str, key: str, lines: list[dict[str, Any]]) -> None:
    """Sends log lines, or a notice in their place if they alone are refused, as by a proxy."""

    def post(sent: list[dict[str, Any]]) -> None:
        service.post(f"/v1/runs/{run_id}/logs", {"lines": sent}, key)

    def refusal() -> NotDelivered | None:
        try:
            post(lines)
        except NotDelivered as failure:
            if not failure.is_refusal:
                raise
            return failure
        return None

    if refusal():
        # This raises if the fault lies elsewhere: in the token, the run or the service.
        post([])
        if failure := refusal():
            post(
                [{"message": f"[{len(lines):,} lines were refused: {failure}]", "level": "WARNING"}]
            )


def _start_background_sender(service: Service, spool: Spool) -> None:
    """Starts a detached process that empties the spool. Neither cron nor a pipe waits for it."""
    flags = ("--flush", f"--wait={BACKGROUND_SECONDS}", f"--spool={spool.root.absolute()}")
    subprocess.Popen(
        [sys.executable, "-P", "-m", "jobledger", "exec", *flags],
        env=os.environ | {"JOBLEDGER_URL": service.url, "JOBLEDGER_TOKEN": service.token or ""},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
