"""A real Kubernetes API server as the issuer."""

import pytest

from jobledger.ledger.core.ledger import system_clock
from tests.inprocess import api_of, submit
from tests.stores import on_sqlite

pytestmark = [pytest.mark.servers, on_sqlite]

ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
SUBJECT = "system:serviceaccount:default:web"


@pytest.fixture
def clock():
    return system_clock


async def test_a_service_account_submits_with_no_stored_secret(kube_api, new_ledger, tmp_path):
    def token(*audiences):
        body = {"spec": {"audiences": audiences}}
        return kube_api.request("POST", f"{ACCOUNTS}/web/token", json=body).json()["status"][
            "token"
        ]

    kube_api.request("POST", ACCOUNTS, json={"metadata": {"name": "web"}})
    (own_token := tmp_path / "token").write_text(token())
    role = {"claim": {"kubernetes.io.serviceaccount.name": "web"}, "scopes": ["run"]}
    oidc = {"issuer": kube_api.url, "audience": "jobledger", "roles": [role]}
    oidc |= {"ca_file": kube_api.certificate, "token_file": own_token}
    api = api_of(await new_ledger(oidc=oidc))

    api.headers["Authorization"] = f"Bearer {token('jobledger')}"
    assert (await submit(api))["created_by"] == SUBJECT
    api.headers["Authorization"] = f"Bearer {token()}"
    assert "its audience is" in (await api.get("/v1/me")).json()["detail"]
