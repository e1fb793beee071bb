"""Checks at start that someone can approve each job that needs it."""

import logging

from jobledger.config.deployment import Deployment
from jobledger.config.tokens import Caller
from jobledger.model.errors import ConfigError

log = logging.getLogger("jobledger")


def require_identities(deployment: Deployment) -> None:
    """Refuses such a job if callers cannot be told apart, and warns if none may approve it."""
    settings = deployment.settings
    roles = [it for table in settings.oidc.issuers for it in table.roles] if settings.oidc else []
    # Someone who signs in may have every role, while a token stands alone.
    callers = [Caller.named(it.name, it.grant) for it in settings.tokens]
    callers.append(Caller.named("roles", *(it.grant for it in roles)))
    for name in (it.name for it in deployment.catalog.jobs.values() if it.options.approval):
        if not settings.authenticates:
            raise ConfigError(
                f'job "{name}" needs approval, and all callers are anonymous: add [[tokens]] '
                f'or [oidc], and give someone approves = ["{name}"]'
            )
        if not any(it.approves(name) and it.may("read", name) for it in callers):
            log.warning(
                'job "%s" needs approval, and nobody may give it: give a token or a role '
                "`approves` and the scope `read` for that job",
                name,
            )
