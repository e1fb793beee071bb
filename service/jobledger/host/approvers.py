"""Refuses at start a job that needs approval, if the service cannot tell its callers apart."""

from jobledger.config.deployment import Deployment
from jobledger.model.errors import ConfigError


def require_identities(deployment: Deployment) -> None:
    if deployment.settings.authenticates:
        return
    for job in deployment.catalog.jobs.values():
        if job.options.approval:
            raise ConfigError(
                f'job "{job.name}" needs approval, and all callers are anonymous: add [[tokens]] '
                f'or [oidc], and give someone approves = ["{job.name}"]'
            )
