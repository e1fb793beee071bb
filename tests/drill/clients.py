"""The drill's callers. They retry as a careful client would, and keep all that they are told."""

import random
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import cycle
from sys import intern

import httpx
from msgspec import json

from jobledger.model.run import PRIORITIES

PATIENCE = 180
_BATCH = 10
# Of ten runs, these ask for a run-once key, which others ask for too.
_GUARDED = 2
_REPEATABLE = 4
# About how many runs of a round are accepted, besides its shared ones.
_RUNS_A_ROUND = 14
# A round waits for a shared run of the round that was this long before it, to bound the backlog.
_ROUNDS_AHEAD = 100
# This many runs wait for approval while the load lasts.
_UNDECIDED = 4
_BRIEF = ({"job": "brief"}, {"job": "brief_repeatable"})


class Clients:
    def __init__(self, world, seed, *, format_2=True, shared=2, groups=3):
        """Each round has `shared` shared runs. Runs with a limit have one of `groups` keys."""
        self._shared = shared
        self._groups = groups
        self._format_2 = format_2
        self._world = world
        self._seed = seed
        self._http = httpx.Client(timeout=httpx.Timeout(20, connect=2))
        # Run id: its request.
        self.accepted = {}
        # Run id: every version of it that a caller saw finished.
        self.seen_finished = defaultdict(list)
        # Reported run id: (the state that its events mean, their ids).
        self.reported = {}
        self.events_called_new = []
        self.rejected = set()
        # (Kind, name, from when no run may start, the id of the deed that notes the resume).
        self.pauses = []
        # (The promise that is broken, the evidence), where a caller can see that by itself.
        self.violations = []
        self._ids = []
        self._undecided = deque()
        self._approves = cycle((True, False))
        self._last_shared = {}

    def call(self, method, path, *, caller="asker", headers=(), **options):
        options["headers"] = dict(headers)
        if self._format_2:
            options["headers"]["Authorization"] = f"Bearer {self._world.tokens[caller]}"
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                url = random.choice(self._world.replicas).url + path
                answer = self._http.request(method, url, **options)
                if answer.status_code != 503:
                    return answer
            except httpx.TransportError:
                pass
            assert time.monotonic() < deadline, f"{method} {path} got no answer for {PATIENCE} s"
            time.sleep(0.1)

    def pages(self, path, **query):
        cursor = ""
        while cursor is not None:
            answer = self.call("GET", path, params={"limit": 200, **query, "cursor": cursor})
            page = json.decode(answer.content)
            yield from page["items"]
            cursor = page["next_cursor"]

    def submit(self, name, requests):
        answer = self.call(
            "POST", "/v1/runs/batch", json={"runs": requests}, headers={"Idempotency-Key": name}
        )
        assert answer.status_code == 202, answer.text
        ids = []
        for request, item in zip(requests, json.decode(answer.content)["items"], strict=True):
            if item["run"] is None:
                assert item["error"]["code"] == "already_ran", item
            else:
                ids.append(intern(item["run"]["id"]))
                self.accepted[ids[-1]] = request
                if request["job"] == "gated":
                    self._undecided.append(item["run"])
        self._ids += ids
        return ids

    def look(self, run_id, wait=0):
        """The run, if it has finished."""
        run = self.call("GET", f"/v1/runs/{run_id}", params={"wait": wait}).json()
        if run.get("finished_at"):
            self.seen_finished[run_id].append(run)
            return run
        return None

    def load(self, runs, seconds):
        """Sends batches of runs and of events, spread over `seconds`, until `runs` are accepted."""
        start, rounds, size = time.monotonic(), 0, _RUNS_A_ROUND + self._shared
        with ThreadPoolExecutor(4) as threads:
            while (missing := runs - len(self.accepted)) > 0:
                count = -(-missing // size)

                def paced(number):
                    time.sleep(max(0, start + seconds * number * size / runs - time.monotonic()))
                    self.send_round(number)

                list(threads.map(paced, range(rounds, rounds + count)))
                rounds += count
        while self._undecided:
            self._decide(self._undecided.popleft())

    def send_round(self, number):
        dice = random.Random(f"{self._seed} {number}")
        requests = []
        for place in range(_BATCH):
            seconds = dice.uniform(0.1, 0.6) if dice.random() < 0.05 else 0
            job = "repeatable" if _GUARDED <= place < _GUARDED + _REPEATABLE else "plain"
            requests.append({"job": job, "params": {"key": "-", "seconds": seconds}})
            if self._format_2:
                requests[-1]["priority"] = dice.choice(PRIORITIES)
            if place < _GUARDED:
                # The rounds that are under way beside this one ask for the same keys.
                key = f"key-{(number + place) // 2}"
                requests[-1] |= {"once": key, "params": {"key": key, "seconds": seconds}}
        self.submit(f"round {number}", requests)
        if self._format_2:
            self._send_shared_runs(number)
            if number % 2 == 0:
                self._send_held_runs(number)
        self._report(f"outside-{number}", dice)
        self.look(dice.choice(self._ids))

    def _send_shared_runs(self, number):
        if earlier := self._last_shared.pop(number - _ROUNDS_AHEAD, None):
            self.look(earlier, wait=15)
        requests = [_BRIEF[place % 2] for place in range(self._shared)]
        self._last_shared[number] = self.submit(f"shared {number}", requests)[-1]

    def _send_held_runs(self, number):
        """Runs over each limit, runs that wait for others, and runs that wait for approval."""
        group = number // 2 % self._groups
        limited = {"job": "limited", "params": {"group": group, "seconds": 0.4}}
        stepping = {"job": "stepping", "params": {"key": "-", "seconds": 0.2}}
        first = self.submit(f"first {number}", [limited, limited, stepping])
        waiting = {"job": "repeatable", "params": {"key": "-", "seconds": 0}, "after": first}
        rated, gated = {"job": "rated", "params": {"group": group}}, {"job": "gated"}
        then = [waiting, waiting | {"priority": "high"}, *[rated] * 4, gated, gated]
        self.submit(f"then {number}", then)
        for _ in range(2):
            if len(self._undecided) > _UNDECIDED:
                self._decide(self._undecided.popleft())

    def _decide(self, run):
        """Approves or rejects a run, in turns."""
        id, body = run["id"], {}
        if next(self._approves):
            action, body = "approve", {"digest": run["approval"]["digest"]}
            self._world.note("approving", id)
        else:
            action = "reject"
            self.rejected.add(id)
        answer = self.call("POST", f"/v1/runs/{id}/{action}", caller="approver", json=body)
        if answer.status_code != 200:
            self.violations.append(("a decision on a waiting run was refused", answer.text))

    def _report(self, run_id, dice):
        state = dice.choice(("succeeded", "failed"))
        began = datetime.now(UTC) - timedelta(seconds=3)
        events = [
            {"type": f"run.{kind}", "run_id": run_id, "job": "outside", "id": f"{run_id} {kind}"}
            | {"timestamp": (began + timedelta(seconds=second)).isoformat()}
            for second, kind in enumerate(("queued", "started", state))
        ]
        stream = dice.sample(events * 2, 6)
        for batch in (stream[:2], stream[2:]):
            answer = self.call("POST", "/v1/events", json={"events": batch}).json()
            assert answer["rejected"] == [], answer
            self.events_called_new.append(answer["accepted"])
        self.reported[run_id] = state, {event["id"] for event in events}
