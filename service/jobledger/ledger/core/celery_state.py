"""What this process last learned of the monitored Celery app's workers and queues."""

from collections.abc import Mapping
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

    def learn(self, answers: Mapping[str, Answers]) -> None:
        """Takes the profiles from workers' answers."""
        for name, it in answers.items():
            if (profile := celery_answers.profile(it)) is not None:
                self.profiles[name] = profile
                self.unsaved.add(name)
