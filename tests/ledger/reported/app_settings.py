"""A Celery config module, whose settings a test gives in APP_SETTINGS."""

import json
import os

globals().update(json.loads(os.environ["APP_SETTINGS"]))
