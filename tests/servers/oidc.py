"""OpenID Connect issuers on loopback: a real provider, and one that only publishes keys."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from joserfc import jwk, jws

from tests.servers.ports import HOST, is_listening
from tests.servers.programs import program
from tests.servers.server import Resource, Server


class Provider(Server):
    """npm's `oidc-provider`, which demands PKCE. It forgets its sessions when it stops."""

    def __init__(self, people):
        """`people` gives each login its further claims."""
        self.people = people
        self.key = jwk.RSAKey.generate_key(2048, auto_kid=True)

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def prepare(self):
        # A native client's loopback address may have any port, so the provider can start first.
        client = {
            "client_id": "jobledger",
            "client_secret": "a secret: with+odd%characters",
            "application_type": "native",
            "redirect_uris": [f"http://{HOST}/jobs/console/sign-on.html"],
            "grant_types": ["authorization_code", "refresh_token"],
        }
        self.oidc = {"issuer": self.url} | {it: client[it] for it in ("client_id", "client_secret")}
        settings = {
            "module": str(program("oidc-provider")),
            "issuer": self.url,
            "host": self.host,
            "port": self.port,
            "clients": [client],
            "jwks": {"keys": [self.key.as_dict(private=True)]},
            "people": self.people,
        }
        self.settings = self.write("settings.json", json.dumps(settings))

    def command(self):
        return [program("node"), Path(__file__).with_name("oidc_provider.mjs"), self.settings]

    def is_ready(self):
        return is_listening(self.port)


class KeyPublisher(Resource):
    """Publishes a discovery document and keys, as a CI service does, and signs tokens."""

    def set_up(self):
        self.keys = [new_key()]
        self.is_down = False
        self.key_requests = 0
        publisher = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.dumps(publisher.answer(self.path)).encode()
                self.send_response(502 if publisher.is_down else 200)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = self.cleanup.enter_context(ThreadingHTTPServer((HOST, 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.cleanup.callback(server.shutdown)
        self.url = f"http://{HOST}:{server.server_port}"

    def answer(self, path):
        if path != "/keys":
            return {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.key_requests += 1
        # Keycloak also lists a key for encryption, and new kinds of key will come.
        others = [{"kty": "RSA", "use": "enc", "alg": "RSA-OAEP"}, {"kty": "AKP", "kid": "new"}]
        return {"keys": [*others, *(key.as_dict(private=False) for key in self.keys)]}

    def sign(self, claims, key=None, **header):
        """A JWT of this issuer. A claim that is None is left out."""
        key = key or self.keys[0]
        claims = {"iss": self.url, "aud": "jobledger", "sub": "someone"} | claims
        payload = json.dumps({name: it for name, it in claims.items() if it is not None})
        header = {"alg": {"EC": "ES256", "RSA": "RS256", "oct": "HS256"}[key.key_type]} | header
        registry = jws.JWSRegistry(strict_check_header=False)
        return jws.serialize_compact({"kid": key.kid} | header, payload, key, registry=registry)


def new_key():
    return jwk.ECKey.generate_key("P-256", auto_kid=True)
