"""A Kubernetes API server on etcd. With no kubelet or controller, nothing runs a Pod."""

import json
import secrets
import ssl

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.servers.ports import is_listening
from tests.servers.programs import program
from tests.servers.server import Server, ServerError

ADMIN = "admin"
# These have no rights until a test binds a role to them.
USERS = ("reader", "writer", "stranger")


class Etcd(Server):
    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def set_up(self):
        self._peer_url = f"http://{self.host}:{self.reserve_port()}"
        super().set_up()

    def command(self):
        return [
            program("etcd"),
            "--data-dir=data",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
        ]

    def is_ready(self):
        return is_listening(self.port)


class KubeApiServer(Server):
    """An API server with RBAC. `stop()` and `kill()` leave its etcd running."""

    def __init__(self):
        self.tokens = {user: secrets.token_hex(16) for user in (ADMIN, *USERS)}

    @property
    def url(self):
        return f"https://{self.host}:{self.port}"

    @property
    def certificate(self):
        return self.folder / "certs" / "apiserver.crt"

    @property
    def kubeconfig(self):
        return self.kubeconfig_for(ADMIN)

    def kubeconfig_for(self, user):
        if user not in self.tokens:
            raise ServerError(f'unknown user "{user}": choose from {", ".join(self.tokens)}')
        return self.folder / f"{user}.kubeconfig"

    def request(self, method, path, *, user=ADMIN, headers=None, **options):
        """Return the `httpx.Response`. A PATCH is a merge patch unless `headers` says otherwise."""
        sent = httpx.Headers({"Authorization": f"Bearer {self.tokens[user]}"})
        if method.upper() == "PATCH":
            sent["Content-Type"] = "application/merge-patch+json"
        sent.update(headers)
        trust = ssl.create_default_context(cafile=self.certificate)
        with httpx.Client(base_url=self.url, verify=trust, trust_env=False, timeout=60) as client:
            return client.request(method, path, headers=sent, **options)

    def set_up(self):
        self._etcd = self.cleanup.enter_context(Etcd())
        super().set_up()

    def prepare(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        self.write("service-account.key", key.decode())
        rows = [f"{self.tokens[ADMIN]},{ADMIN},{ADMIN},system:masters"]
        rows += [f"{self.tokens[user]},{user},{user}" for user in USERS]
        self.write("tokens.csv", "\n".join(rows) + "\n")
        for user in self.tokens:
            self.write(self.kubeconfig_for(user).name, json.dumps(self._configuration(user)))

    def command(self):
        return [
            program("kube-apiserver"),
            f"--etcd-servers={self._etcd.url}",
            f"--bind-address={self.host}",
            f"--advertise-address={self.host}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/24",
            f"--cert-dir={self.certificate.parent}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=service-account.key",
            "--service-account-signing-key-file=service-account.key",
            # No controller makes the default service account that this plugin asks for.
            "--disable-admission-plugins=ServiceAccount",
            # Open watches would otherwise hold up `stop()` for a minute.
            "--shutdown-watch-termination-grace-period=1s",
        ]

    def is_ready(self):
        paths = ("/readyz", "/api/v1/namespaces/default")
        try:
            return is_listening(self.port) and all(
                self.request("GET", path).is_success for path in paths
            )
        except httpx.TransportError:
            return False

    def _configuration(self, user):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": user, "namespace": "default"}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
