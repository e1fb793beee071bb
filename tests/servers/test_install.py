import pytest

from tests.servers import install, programs


def test_without_package_managers_the_error_lists_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "CACHE", tmp_path)
    monkeypatch.setattr(programs, "NPM_PREFIX", tmp_path)
    with pytest.raises(SystemExit) as refusal:
        install.main()
    assert "helm (conda-forge: kubernetes-helm)" in refusal.value.code
    assert "azurite-table (npm: azurite@3.35.0)" in refusal.value.code


def test_services_are_held_back_only_while_installing(monkeypatch, tmp_path):
    policy = tmp_path / "policy-rc.d"
    monkeypatch.setattr(install, "SERVICE_POLICY", policy)
    with install.services_held_back():
        assert "exit 101" in policy.read_text()
    assert not policy.exists()


def test_a_machines_own_service_policy_is_kept(monkeypatch, tmp_path):
    policy = tmp_path / "policy-rc.d"
    policy.write_text("mine")
    monkeypatch.setattr(install, "SERVICE_POLICY", policy)
    with install.services_held_back():
        pass
    assert policy.read_text() == "mine"
