"""Opens the broker of the Celery app that the setting `celery_events` names."""

from jobledger.config.settings import Settings
from jobledger.ledger.core import adapters
from jobledger.ports.monitor import AppSettings, Monitor, OpenMonitor


def open_monitor(settings: Settings) -> Monitor | None:
    """Makes a monitor of the app, which does not connect yet. None if no app is monitored."""
    if not settings.celery_events:
        return None
    opener: OpenMonitor = adapters.load("monitors", "celery")
    app = AppSettings(
        settings.celery_transport_options,
        settings.celery_event_exchange,
        settings.celery_control_exchange,
    )
    return opener(settings.celery_events, settings.store_prefix, app)
