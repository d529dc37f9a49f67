import subprocess
from datetime import timedelta

import pytest

from tests.support.environment import CHECKOUT
from tritonup.errors import SettingsError
from tritonup.settings.stack_file import ProjectFiles

STACK = """\
config:
  aws:region: us-east-1
  demo:target: digitalocean
  demo:ttl: 1H30m
  demo:budgetUsd: $14
  demo:port: "9000"
  demo:models: [no, 1.10]
  demo:env:
    HF_TOKEN:
      secure: v1:abc
"""


def project_with(tmp_path, content):
    (tmp_path / "Pulumi.yaml").write_text("name: demo\nstackConfigDir: stacks\n")
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/Pulumi.gpu.yaml").write_bytes(content)
    return ProjectFiles.find(tmp_path / "stacks")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stack_file_saved_on_windows_is_read(tmp_path, encoding):
    settings = project_with(tmp_path, STACK.replace("\n", "\r\n").encode(encoding)).settings("gpu")
    assert (settings.ttl, settings.budget_usd) == (timedelta(minutes=90), 14)
    assert (settings.port, settings.models) == (9000, ("no", "1.10"))
    assert settings.secret_env_names() == {"HF_TOKEN"}


def test_broken_yaml_is_located_without_quoting_the_line(tmp_path):
    project = project_with(tmp_path, b"config:\n  demo:guardToken: hunter2: x\n")
    with pytest.raises(SettingsError, match=r"Pulumi.gpu.yaml:2: not valid YAML") as error:
        project.settings("gpu")
    assert "hunter2" not in str(error.value)


def test_a_misspelt_stack_gets_a_suggestion(tmp_path):
    with pytest.raises(SettingsError, match="Did you mean `gpu`"):
        project_with(tmp_path, STACK.encode()).settings("gpus")


def test_no_committed_stack_has_a_salt():
    """A salt admits one passphrase, so a committed one locks everyone else out."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("Not a git checkout.")
    search = ["git", "grep", "-l", "^encryptionsalt:", "HEAD", "--", "stacks"]
    found = subprocess.run(search, cwd=CHECKOUT, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (1, "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("  tritonup:allowedCidrs: 10.0.0.1", "would be ignored.*Write `demo:allowedCidrs`"),
        ("  other-1a2b3c:idleTimeout: 1h", "Write `demo:idleTimeout`"),
        ("  demo:ttl: 9d", ":11: not valid YAML: `demo:ttl` is set twice"),
    ],
)
def test_a_limit_that_would_silently_not_count_is_refused(tmp_path, line, message):
    with pytest.raises(SettingsError, match=message):
        project_with(tmp_path, (STACK + line).encode()).settings("gpu")
