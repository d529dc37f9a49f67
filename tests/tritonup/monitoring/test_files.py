import hashlib
from dataclasses import replace

import pytest
import yaml

from tritonup import monitoring
from tritonup.errors import TritonupError
from tritonup.ops.server import ServerAddress

HOST = ServerAddress("", "", "https://[2001:db8::1]:8002/metrics", "the-key", "the-ca")
LOCAL = ServerAddress("", "", "http://127.0.0.1:8002/metrics")


def jobs(folder):
    return yaml.safe_load((folder / "prometheus.yml").read_text())["scrape_configs"]


def test_the_key_is_in_one_private_file_that_git_ignores(tmp_path):
    (tmp_path / ".gitignore").write_text("data")
    monitoring.write(tmp_path, HOST, stack="p/s", guarded=True)
    (holder,) = (file for file in tmp_path.iterdir() if "the-key" in file.read_text())
    assert (holder.name, holder.stat().st_mode & 0o777) == ("api-key", 0o600)
    assert (tmp_path / ".gitignore").read_text() == "data\napi-key\n"
    paths = [job["metrics_path"] for job in jobs(tmp_path)]
    assert paths == ["/metrics", "/metrics/guard", "/metrics/usage"]


def test_without_a_gateway_the_front_is_scraped_for_usage(tmp_path):
    server = replace(LOCAL, openai_url="http://127.0.0.1:8003/v1")
    monitoring.write(tmp_path, server, stack="p/s", guarded=False)
    job = jobs(tmp_path)[-1]
    assert (job["static_configs"][0]["targets"], job["metrics_path"]) == (
        ["127.0.0.1:8003"],
        "/metrics",
    )


def test_a_second_run_renews_the_key_and_keeps_edited_rules(tmp_path):
    monitoring.write(tmp_path, HOST, stack="p/s", guarded=False)
    (tmp_path / "alerts.yml").write_text("mine")
    (tmp_path / "api-key").chmod(0o666)
    fates = monitoring.write(tmp_path, replace(HOST, api_key="new"), stack="p/s", guarded=False)
    assert (fates["alerts.yml"], (tmp_path / "alerts.yml").read_text()) == ("kept", "mine")
    key = tmp_path / "api-key"
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("new", 0o600)
    assert (tmp_path / ".gitignore").read_text() == "api-key\n"


def test_an_earlier_releases_rules_are_renewed_unless_they_were_edited(tmp_path, monkeypatch):
    monitoring.write(tmp_path, HOST, stack="p/s", guarded=False)
    monkeypatch.setattr(monitoring, "_SUPERSEDED", [hashlib.sha256(b"old").hexdigest()])
    (tmp_path / "alerts.yml").write_text("old")
    (tmp_path / "dashboard.json").write_text("old, and edited")
    fates = monitoring.write(tmp_path, HOST, stack="p/s", guarded=False)
    assert (fates["alerts.yml"], fates["dashboard.json"]) == ("written", "kept")
    assert "TritonErrors" in (tmp_path / "alerts.yml").read_text()


def test_the_local_server_is_scraped_plainly_and_any_name_stays_text(tmp_path):
    name = 'a: "b" #$c\n}'
    written = monitoring.write(tmp_path, LOCAL, stack=name, guarded=False)
    assert sorted(written) == ["alerts.yml", "dashboard.json", "prometheus.yml"]
    (job,) = jobs(tmp_path)
    assert job.keys() == {"job_name", "metrics_path", "static_configs"}
    assert job["static_configs"][0]["labels"]["stack"] == name


@pytest.mark.parametrize("name", ["prometheus.yml", "ca.pem"])
def test_the_users_own_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(TritonupError, match="nothing was written"):
        monitoring.write(tmp_path, HOST, stack="p/s", guarded=False)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


def test_a_file_in_the_folders_place_is_a_plain_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TritonupError, match="Cannot write in"):
        monitoring.write(tmp_path / "file", HOST, stack="p/s", guarded=False)
