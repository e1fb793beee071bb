"""The job that delivers an automation's webhook, by the Standard Webhooks convention."""

import base64
import hmac
import json
import logging
import time
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from jobledger.jobs.context import Context, Retry

TIMEOUT_SECONDS = 15
_WORTH_RETRYING = (408, 425, 429)


class Webhook(BaseModel):
    """The URL and the key stay in the config, so no run's record holds them."""

    url: str
    secret: str | None = None


class WebhookRefused(Exception):
    """The receiver answered in a way that another try would not change."""


def job_name(rule: str) -> str:
    return f"webhook:{rule}"


def signing_key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix("whsec_"), validate=True)


def define(webhook: Webhook) -> Callable[..., Any]:
    def deliver(ctx: Context, **payload: Any) -> dict[str, int]:
        """Delivers the webhook of an automation."""
        import httpx

        body = json.dumps(payload)
        now = str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "webhook-id": ctx.run_id,
            "webhook-timestamp": now,
        }
        if webhook.secret:
            signed = f"{ctx.run_id}.{now}.{body}".encode()
            mac = hmac.digest(signing_key(webhook.secret), signed, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(mac).decode()}"
        # The path of a Slack URL is its credential, so the log names only the host.
        host = httpx.URL(webhook.url).host
        requests_log = logging.getLogger("httpx")
        requests_log.disabled = True
        try:
            with httpx.stream(
                "POST", webhook.url, content=body, headers=headers, timeout=TIMEOUT_SECONDS
            ) as answer:
                status = answer.status_code
        except httpx.TransportError as error:
            raise Retry(f"{host} did not answer: {type(error).__name__}: {error}") from None
        finally:
            requests_log.disabled = False
        if status >= 500 or status in _WORTH_RETRYING:
            raise Retry(f"{host} answered {status}")
        if status >= 300:
            raise WebhookRefused(f"{host} answered {status}")
        ctx.log.info("%s answered %d", host, status)
        return {"status": status}

    return deliver
