import subprocess
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.environment import CHECKOUT
from tests.support.project import Project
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
        ("  ttl: 9d", "`ttl` is set twice, with and without `demo:`"),
        ("  former:idle_timeout: 1h", "Write `demo:idleTimeout`"),
        ("  demo:idleTimeout: #1h", "`idleTimeout` is empty"),
        ("demo:idleTimeout: 1h", ":11: `idleTimeout` would be ignored, since it is not indented"),
        ("demo:budgetUsd: 5", ":11: `budgetUsd` would be ignored"),
        ("allowedCidrs: 10.0.0.1", ":11: `allowedCidrs` would be ignored"),
        ("\xa0\xa0demo:idleTimeout: 1h", r":11: `idleTimeout` would be ignored.*U\+00A0"),
        ("  \u200bdemo:idleTimeout: 1h", r"`\\u200bdemo:idleTimeout` would be ignored"),
        ("    idleTimeout: 1h", ":11: `idleTimeout` would be ignored, since it is part of"),
        ("  aws:defaultTags:\n    demo:idleTimeout: 1h", ":12: `idleTimeout` would be ignored"),
        ("Config:\n  demo:idleTimeout: 1h", ":12: `idleTimeout` would be ignored"),
        ("  demo:image: |\n    a\n    demo:idleTimeout: 1h", "`idleTimeout` would be ignored"),
        ("---\nconfig:\n  demo:idleTimeout: 1h", ":12: Pulumi ignores all that follows `---`"),
    ],
)
def test_a_limit_that_would_silently_not_count_is_refused(tmp_path, line, message):
    with pytest.raises(SettingsError, match=message):
        project_with(tmp_path, (STACK + line).encode()).settings("gpu")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "    ttl: 300"),
        ("", "  aws:defaultTags:\n    tags:\n      ttl: 7d"),
        ("", "  aws:defaultTags:\n    tags:\n      acme:budget: research\n      janitor:ttl: 7d"),
        ("", "environment:\n  values:\n    pulumiConfig:\n      demo:idleTimeout: 1h"),
        ("shared: &limits\n  demo:idleTimeout: 1h\n", "  <<: *limits"),
        ("---\nsecretsprovider: passphrase\nowner: &loop [*loop]\n", ""),
    ],
)
def test_what_only_resembles_a_misplaced_limit_is_accepted(tmp_path, before, after):
    assert (
        project_with(tmp_path, (before + STACK + after).encode()).settings("gpu").budget_usd == 14
    )


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    return project_with(tmp_path_factory.mktemp("edited"), b"")


LINES = [
    "config:",
    "  demo:target: digitalocean",
    "  demo:models:",
    "    - one",
    "  demo:env:",
    "    MODE: fast",
    "  demo:image: >-",
    "    registry.test/image:1",
    "  aws:profile: work",
]
WRITTEN = {
    "budgetUsd": ("14", "budget_usd", 14),
    "ttl": ("8h", "ttl", timedelta(hours=8)),
    "idleTimeout": ("1h", "idle_timeout", timedelta(hours=1)),
    "monthlyLimitUsd": ("900", "monthly_limit_usd", 900),
}


@given(
    limit=st.sampled_from(sorted(WRITTEN)),
    place=st.integers(0, len(LINES)),
    indent=st.sampled_from(["", "  ", "    "]) | st.text(" \t\xa0\u2003\u200b\u3000", max_size=4),
    namespace=st.sampled_from(["demo:", "", "tritonup:", "Demo:", "former-1a2b3c:"]),
    colon=st.sampled_from([": ", " : ", ":", ":\xa0"]),
)
def test_wherever_a_limit_is_typed_it_counts_or_the_file_is_refused(
    edited, limit, place, indent, namespace, colon
):
    text, field, value = WRITTEN[limit]
    lines = [*LINES[:place], f"{indent}{namespace}{limit}{colon}{text}", *LINES[place:]]
    edited.stack_file("gpu").write_text("\n".join(lines), encoding="utf-8")
    try:
        settings = edited.settings("gpu")
    except SettingsError:
        return
    assert getattr(settings, field) == value


@pytest.mark.integration
def test_check_and_up_refuse_an_unindented_limit_and_destroy_goes_on(tmp_path):
    project = Project(tmp_path)
    project.init_stack("gpu", target="digitalocean", ttl="7d")
    with project.files.stack_file("gpu").open("a") as file:
        file.write(f"{project.name}:budgetUsd: 14\n")
    for refusal in (
        project.tritonup("check", "--stack", "gpu", check=False),
        project.up("gpu", check=False),
    ):
        assert refusal.code != 0
        assert "Pulumi.gpu.yaml:5" in refusal.output
        assert "`budgetUsd` would be ignored, since it is not indented" in refusal.output
    project.destroy("gpu")
