"""Makes the HTTP requests to one issuer: for its discovery document, its keys and its tokens."""

import asyncio
import json
import ssl
from typing import Any

import httpx

from jobledger.config.oidc import IssuerTable
from jobledger.model import limits, text
from jobledger.model.errors import ConfigError, IssuerUnavailable
from jobledger.model.tls import accept_common_cas

Json = dict[str, Any]

_PATIENCE_SECONDS = 5
_ANSWER_BYTES = limits.MIB


class Issuer:
    """An issuer's endpoints. Each call raises `IssuerUnavailable` if it gets no usable answer."""

    def __init__(self, table: IssuerTable) -> None:
        self.table = table
        self.url = table.issuer
        self._discovered: Json | None = None
        try:
            self._tls = accept_common_cas(ssl.create_default_context(cafile=table.ca_file))
        except OSError as error:
            raise ConfigError(f"cannot read the ca_file {table.ca_file}: {error}") from None

    async def endpoint(self, name: str) -> str:
        """An address from the discovery document, such as `token_endpoint`."""
        url = (await self.discovered()).get(name)
        if not isinstance(url, str) or not url.startswith(("https://", "http://")):
            raise self.unavailable(f"its discovery document has no {name}")
        return url

    async def discovered(self) -> Json:
        return self._discovered or await self._discover()

    async def public_keys(self) -> list[Json]:
        """Reads the issuer's key set."""
        if (url := self.table.jwks_url) is None:
            await self._discover()
            url = await self.endpoint("jwks_uri")
        if not isinstance(keys := (await self._get(url)).get("keys"), list):
            raise self.unavailable(f"{url} is not a key set")
        return [key for key in keys if isinstance(key, dict)]

    async def ask(self, method: str, url: str, **options: Any) -> tuple[int, Json]:
        """Sends one request, and gives the answer's status and JSON object."""
        body = bytearray()
        try:
            async with (
                asyncio.timeout(_PATIENCE_SECONDS),
                httpx.AsyncClient(verify=self._tls, timeout=None) as http,
                http.stream(method, url, **options) as answer,
            ):
                async for chunk in answer.aiter_bytes():
                    body += chunk
                    if len(body) > _ANSWER_BYTES:
                        raise self.unavailable(f"{url} answers with more than a MiB")
        except TimeoutError:
            raise self.unavailable(f"{url} gave no answer in {_PATIENCE_SECONDS} s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self.unavailable(f"{url}: {error or type(error).__name__}") from None
        try:
            parsed = json.loads(body)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise self.unavailable(f"{url} answers {answer.status_code}, and not in JSON")
        return answer.status_code, parsed

    def unavailable(self, cause: str) -> IssuerUnavailable:
        return IssuerUnavailable(f"cannot use the issuer {self.url}: {cause}")

    async def _discover(self) -> Json:
        document = await self._get(f"{self.url.rstrip('/')}/.well-known/openid-configuration")
        if (own := document.get("issuer")) != self.url:
            raise self.unavailable(
                f'it calls itself "{text.name(str(own))}": set issuer to exactly that'
            )
        self._discovered = document
        return document

    async def _get(self, url: str) -> Json:
        headers = {}
        if (path := self.table.token_file) is not None:
            try:
                # Read each time, since Kubernetes replaces it.
                headers["Authorization"] = f"Bearer {path.read_text('utf-8-sig').strip()}"
            except (OSError, UnicodeError) as error:
                raise self.unavailable(f"cannot read its token_file: {error}") from None
        status, document = await self.ask("GET", url, headers=headers)
        if status != 200:
            raise self.unavailable(f"{url} answers {status}")
        return document
