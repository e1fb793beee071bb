"""The job that delivers an automation's webhook, by the Standard Webhooks convention."""

import base64
import hmac
import json
import logging
import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import BaseModel

from jobledger.jobs.context import Context, Retry
from jobledger.jobs.options import Options
from jobledger.model.tls import accept_common_cas

TIMEOUT_SECONDS = 15
_WORTH_RETRYING = (408, 425, 429)
# The delay doubles from the first to the longest, so these retries span more than a day.
OPTIONS = {"adhoc": False, "retry_lost": True, "max_retries": 17, "approval": False}
_FIRST_DELAY_SECONDS = 5
_LONGEST_DELAY_SECONDS = 4 * 3600
_LONGEST_RETRY_AFTER_SECONDS = 24 * 3600


class Webhook(BaseModel):
    """A webhook's URL and signing key. They stay in the config, so no run's record holds them."""

    url: str
    secret: str | None = None


class WebhookRefused(Exception):
    """The receiver answered in a way that another try would not change."""


def job_name(rule: str) -> str:
    return f"webhook:{rule}"


def signing_key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix("whsec_"), validate=True)


def define(webhook: Webhook, configured: Options) -> Callable[..., Any]:
    """The job's function. Delays set in its own table, `configured`, replace the back-off."""
    backs_off = not configured.model_fields_set & {"retry_max_delay", "retry_backoff"}

    def retry(ctx: Context, cause: str, retry_after: str = "") -> Retry:
        delays = (_back_off(ctx.attempt) if backs_off else None, _asked_delay(retry_after))
        return Retry(cause, delay=max(filter(None, delays), default=None))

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
        tls = accept_common_cas(httpx.create_ssl_context())
        requests_log = logging.getLogger("httpx")
        requests_log.disabled = True
        try:
            with httpx.stream(
                "POST",
                webhook.url,
                content=body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                verify=tls,
            ) as answer:
                status, retry_after = answer.status_code, answer.headers.get("retry-after", "")
        except httpx.TransportError as error:
            raise retry(ctx, f"{host} did not answer: {type(error).__name__}: {error}") from None
        finally:
            requests_log.disabled = False
        if status >= 500 or status in _WORTH_RETRYING:
            raise retry(ctx, f"{host} answered {status}", retry_after)
        if status >= 300:
            raise WebhookRefused(f"{host} answered {status}")
        ctx.log.info("%s answered %d", host, status)
        return {"status": status}

    return deliver


def _back_off(attempt: int) -> float:
    # Not the option `retry_backoff`, which a store of format 1 cannot hold.
    delay = min(_FIRST_DELAY_SECONDS * 2.0 ** (attempt - 1), _LONGEST_DELAY_SECONDS)
    return delay * random.uniform(1, 1.25)


def _asked_delay(retry_after: str) -> float | None:
    """The seconds in a Retry-After header, which holds either a number or a date."""
    try:
        is_number = retry_after.replace(".", "", 1).isdecimal()
        seconds = (
            float(retry_after)
            if is_number
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER_SECONDS)
