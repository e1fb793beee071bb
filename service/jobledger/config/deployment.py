"""Loads the jobs, manifest, schedules and rules, and checks them together before the start."""

from dataclasses import dataclass
from importlib.util import find_spec

from jobledger.config import manifest, schedules
from jobledger.config.automations import Rule
from jobledger.config.files import at
from jobledger.config.settings import Settings
from jobledger.jobs.catalog import Catalog, Job, Sources
from jobledger.jobs.isolation import process_restored
from jobledger.jobs.webhook import Webhook
from jobledger.model.errors import ConfigError


@dataclass(frozen=True)
class Deployment:
    """The whole checked configuration: settings, jobs, manifest, schedules and rules."""

    settings: Settings
    catalog: Catalog
    manifest: dict[str, manifest.Entry]
    schedules: tuple[schedules.Schedule, ...]
    rules: tuple[Rule, ...]

    def is_adhoc(self, job: Job) -> bool:
        if job.options.adhoc is not None:
            return job.options.adhoc
        return all(entry.job is not job for entry in self.manifest.values())


def load(settings: Settings) -> Deployment:
    webhooks = {
        rule.name: Webhook(
            url=rule.webhook.get_secret_value(),
            secret=rule.secret.get_secret_value() if rule.secret else None,
        )
        for rule in settings.automations
        if rule.webhook is not None
    }
    sources = Sources(
        modules=settings.jobs,
        defaults=settings.defaults,
        tables=settings.job_options,
        webhooks=webhooks,
        setup=settings.setup,
        middleware=settings.middleware,
    )
    if settings.django is not None:
        sources = _with_django(sources, settings.django)
    with process_restored():
        catalog = Catalog(sources)
    for rule in settings.automations:
        with at(f'automation "{rule.name}"'):
            if rule.task is not None:
                rule.task_call(rule.params).check(settings.celery_send)
                continue
            (target := catalog.get(rule.target)).parameters.check(rule.params)
            if rule.announces_approval and target.options.approval:
                raise ValueError(
                    f'job "{target.name}" needs approval itself, so the rule would announce its '
                    "own runs without end: name another job"
                )
    entries = manifest.load(settings.manifest, catalog) if settings.manifest else {}
    path = settings.schedules
    timed = schedules.load(path, catalog, settings.celery_send) if path else ()
    return Deployment(settings, catalog, entries, timed, settings.automations)


def _with_django(sources: Sources, settings_module: str) -> Sources:
    """Adds the integration by its names, so that only a process that uses it imports Django."""
    if find_spec("django") is None:
        raise ConfigError("the setting django needs Django: pip install 'jobledger[django]'")
    package = "jobledger.integrations.django"
    additions = {
        "variables": {"DJANGO_SETTINGS_MODULE": settings_module},
        "setup": (f"{package}.startup:start", *sources.setup),
        "middleware": (f"{package}.connections:FreshConnections", *sources.middleware),
        "modules": (*sources.modules, f"{package}.jobs"),
    }
    return sources.model_copy(update=additions)


def without_jobs(settings: Settings) -> Deployment:
    """For commands that work on the store alone: it imports no job and fires no rule."""
    nothing = Sources(modules=(), defaults=settings.defaults, tables={}, webhooks={})
    return Deployment(settings, Catalog(nothing), {}, (), ())
