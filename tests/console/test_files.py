"""The static files, without a browser."""

import pytest

from tests.console.driving import TOKENS

pytestmark = pytest.mark.slow


def test_the_files_are_public_strict_revalidated_and_out_of_the_document(launch):
    service = launch.serve(tokens=TOKENS, no_worker=True)
    paths = ("/", "/console/main.js", "/docs", "/docs/swagger-ui-bundle.js")

    for path in paths:
        answer = service.http.get(path)
        policy = answer.headers["Content-Security-Policy"]
        assert (answer.status_code, answer.headers["Cache-Control"]) == (200, "no-cache")
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        again = service.http.get(path, headers={"If-None-Match": answer.headers["ETag"]})
        assert again.status_code == 304
    for path in ("/console/..%2Fapi%2Fpages.py", "/console/pages", "/console/%00", "/docs/%2E%2E"):
        assert service.http.get(path).json()["code"] == "not_found", path
    documented = service.get("/openapi.json")["paths"]
    assert not [it for it in documented if it == "/" or it.startswith(("/console", "/docs"))]
