"""Celery, as a system to monitor and as an engine."""
