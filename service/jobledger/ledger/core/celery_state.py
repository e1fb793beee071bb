"""What this process last learned of the monitored Celery app's workers and queues."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jobledger.model.reported import celery_answers
from jobledger.model.reported.celery_answers import Answers, Profile


class Backlog(NamedTuple):
    """A queue's messages in the broker, and the workers that consume them."""

    messages: int
    consumers: int


@dataclass(slots=True)
class CeleryState:
    """Kept up to date in the background, so that no request waits for the broker to read it."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    # The workers whose newest profile has yet to be written to their records.
    unsaved: set[str] = field(default_factory=set)
    queues: dict[str, Backlog] = field(default_factory=dict)
    measured_at: int | None = None
    # Why the queues could not be measured since then.
    failure: str | None = None
    _known_at: dict[str, float] = field(default_factory=dict)

    def learn(self, answers: Mapping[str, Answers], asked_at: float) -> None:
        """Takes the profiles from answers to a question of that `time.monotonic()`.

        Questions overlap, so an answer is dropped if something newer is known of its worker.
        """
        for name, it in answers.items():
            profile = celery_answers.profile(it)
            if profile is not None and asked_at >= self._known_at.get(name, asked_at):
                self.profiles[name], self._known_at[name] = profile, asked_at
                self.unsaved.add(name)

    def forget(self, name: str) -> None:
        """Drops a profile that may no longer hold, and any answer that is still on its way."""
        self.profiles.pop(name, None)
        self._known_at[name] = time.monotonic()

    def keep_only(self, names: Collection[str], asked_at: float) -> None:
        """Frees all other workers' entries, unless they are newer than `asked_at`."""
        for name, known_at in list(self._known_at.items()):
            if name not in names and known_at < asked_at:
                self.profiles.pop(name, None)
                del self._known_at[name]
