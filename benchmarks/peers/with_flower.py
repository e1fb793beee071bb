"""with_flower.py FILE: prints the seconds that Flower's in-memory state takes for these events."""

import json
import sys
import time
from pathlib import Path

from flower.events import EventsState

events = json.loads(Path(sys.argv[1]).read_text())
for event in events:
    event["local_received"] = time.time()
state = EventsState(max_tasks_in_memory=len(events))
start = time.perf_counter()
for event in events:
    state.event(event)
print(time.perf_counter() - start)
