import re
import socket

import pytest
from huggingface_hub import constants

from tests.rig import hub
from tests.rig.hub import APPROVED_TOKEN, LLAMA, UNAPPROVED_TOKEN
from tests.rig.web import Reply, Server
from tests.support.environment import CHECKOUT
from tests.tritonup.check.support.build import X_TO_Y, findings, only, python_model, write
from tests.tritonup.check.test_fit import DROPLET, T4, llm
from tritonup.check import check_deployment
from tritonup.check import hub as questions
from tritonup.errors import RepositoryError
from tritonup.settings import parse_settings
from tritonup.settings.stack_file import ENCRYPTED

COMMIT, OPEN, PRIVATE = "1" * 40, "acme/open", "private/llm"
LOCAL = {"target": "local"}
TARGETS = [
    *(LOCAL, DROPLET, T4),
    {"target": "ssh", "host": "example"},
    {"target": "kubernetes", "bucket": "example", "serviceAccount": "example"},
]


@pytest.fixture(autouse=True)
def asked(tmp_path_factory, monkeypatch):
    """The paths and tokens that the stand-in Hub gets. The cache is empty, and nobody logged in."""
    home, requests = tmp_path_factory.mktemp("hub"), []
    folder = write(home / COMMIT, {"config.json": "{}", "m-Q4_0.gguf": ""})
    bare = write(home / "bare" / COMMIT, {"tokenizer.json": "{}"})
    shelf = dict.fromkeys((LLAMA, OPEN, PRIVATE, "HuggingFaceTB/SmolLM2-135M-Instruct"), folder)
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "cache"))
    monkeypatch.setenv("HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    for name in ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    with hub.on_loopback(shelf | {"acme/tokenizer": bare}, requests) as (url, _):
        monkeypatch.setenv("HF_ENDPOINT", url)
        yield requests


def deploy(root, files, token=None, stack=DROPLET, **env):
    """The warnings."""
    env |= {"HF_TOKEN": token} if token else {}
    settings = parse_settings({"modelRepository": write(root, files), "env": env, **stack})
    return [str(warning) for warning in check_deployment(settings)]


def small(model, name="m", **arguments):
    return llm(model, name, max_model_len=512, gpu_memory_utilization=0.4, **arguments)


@pytest.mark.parametrize(
    ("files", "token", "says"),
    [
        (small(LLAMA), "hf_mistyped", r"json:2: .* not accept HF_TOKEN.*settings/tokens.*--secret"),
        (small(LLAMA), "hf_pasted\u200b", "not accept HF_TOKEN"),
        (small(LLAMA), "hf_two\nlines", "not accept HF_TOKEN"),
        (small(OPEN), hub.EXPIRED_TOKEN, "not accept HF_TOKEN"),
        (small(LLAMA, hf_token="hf_own"), APPROVED_TOKEN, "not accept `hf_token`"),
        (small(LLAMA), UNAPPROVED_TOKEN, f"not been granted.*accept the licence at .*co/{LLAMA}"),
        (small(LLAMA), hub.WAITING_TOKEN, "not yet approved.*Wait"),
        (small(LLAMA), hub.NARROW_TOKEN, "fine-grained token.*Let the token read it"),
        (small(hub.RENAMED), UNAPPROVED_TOKEN, "not been granted"),
        (small(hub.RENAMED), None, "is gated, and HF_TOKEN is not set"),
        (small("acme/typo"), APPROVED_TOKEN, "no model acme/typo.*Correct `model`"),
        (small(PRIVATE), UNAPPROVED_TOKEN, "private and HF_TOKEN cannot see it"),
        (small(PRIVATE), None, "no public model private/llm.*env.HF_TOKEN"),
        (small(OPEN, revision="refs/pr/1"), None, "json:5: .*no revision `refs/pr/1`"),
        (small(OPEN, tokenizer_revision="v9"), None, "no revision `v9`.*`tokenizer_revision`"),
        (small(OPEN, tokenizer=LLAMA), UNAPPROVED_TOKEN, f"json:5: {LLAMA} is gated"),
        (small(OPEN, hf_config_path=PRIVATE), None, "Correct `hf_config_path`"),
        (small(f"{OPEN}/m-Q8_0.gguf"), None, "has no file `m-Q8_0.gguf`"),
        (small(f"{PRIVATE}:Q4_0"), None, "no public model private/llm"),
    ],
)
def test_each_refusal_has_its_own_cause_and_next_step(tmp_path, files, token, says):
    with pytest.raises(RepositoryError, match=says) as refusal:
        deploy(tmp_path, files, token, LOCAL if re.search("Q[48]_0", str(files)) else DROPLET)
    assert "hf_" not in str(refusal.value).replace("`hf_", "").replace(str(tmp_path), "")
    assert "errors:" not in str(refusal.value)


@pytest.mark.parametrize("stack", TARGETS, ids=lambda stack: stack["target"])
def test_every_target_asks_with_the_stacks_token(tmp_path, stack, asked):
    files = llm(PRIVATE, max_model_len=512, dtype="half")
    with pytest.raises(RepositoryError, match="cannot see it"):
        deploy(tmp_path, files, UNAPPROVED_TOKEN, stack)
    assert deploy(tmp_path, files, f"{APPROVED_TOKEN}\n", stack) == []
    assert [token for _, token in asked] == [UNAPPROVED_TOKEN, APPROVED_TOKEN]


def test_the_example_models_pass_with_an_approved_token(asked):
    assert deploy(CHECKOUT / "model_repository", {}, APPROVED_TOKEN) == []
    assert (f"/{LLAMA}/resolve/main/config.json", APPROVED_TOKEN) in asked


def test_what_can_be_read_passes_and_is_asked_about_once(tmp_path, asked):
    files = small(OPEN, "a", revision=COMMIT, tokenizer="acme/tokenizer")
    assert deploy(tmp_path, files | small(OPEN, "b", revision=COMMIT), "hf_unknown") == []
    assert [path for path, _ in asked] == [
        f"/{OPEN}/resolve/{COMMIT}/config.json",
        "/acme/tokenizer/resolve/main/config.json",
    ]


def test_this_computers_token_counts_only_for_the_local_target(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", APPROVED_TOKEN)
    assert deploy(tmp_path, small(PRIVATE), stack=LOCAL) == []
    with pytest.raises(RepositoryError, match="no public model"):
        deploy(tmp_path, {})


def test_a_token_can_be_kept_from_public_models(tmp_path, asked, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert deploy(tmp_path, small(OPEN, tokenizer=PRIVATE), APPROVED_TOKEN) == []
    assert [path for path, token in asked if token] == [f"/{PRIVATE}/resolve/main/config.json"]


def test_a_cached_model_is_not_refused_on_the_local_target(tmp_path):
    home, root = tmp_path / "home", tmp_path / "models"
    cached = {"refs/main": COMMIT, f"snapshots/{COMMIT}/config.json": "{}"}
    write(home / "hub/models--private--llm", cached)
    cache = {"HF_HUB_CACHE": str(home / "hub")}
    assert deploy(root, small(PRIVATE), "hf_revoked", LOCAL, **cache) == []
    for files, stack in ((small(PRIVATE), DROPLET), (small(PRIVATE, revision="v2"), LOCAL)):
        with pytest.raises(RepositoryError, match="not accept"):
            deploy(root, files, "hf_revoked", stack, **cache)


def test_nothing_is_asked_offline_or_about_paths_or_with_a_masked_token(
    tmp_path, asked, monkeypatch
):
    carried = small(PRIVATE) | {f"m/1/{PRIVATE}/config.json": "{}"}
    deploy(tmp_path / "carried", carried, APPROVED_TOKEN, LOCAL)
    deploy(tmp_path / "absolute", small("/data/llm"), APPROVED_TOKEN)
    root = write(tmp_path / "gated", small(LLAMA))
    assert findings(root, **DROPLET, env={"HF_TOKEN": "hf_mistyped"}) == []  # `tritonup check`
    assert deploy(root, {}, ENCRYPTED) == []
    assert deploy(root, {}, "hf_mistyped", HF_HUB_OFFLINE="true") == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert deploy(root, {}, "hf_mistyped") == []
    assert asked == []
    with pytest.raises(RepositoryError, match="not accept"):
        deploy(root, {}, "hf_mistyped", HF_HUB_OFFLINE="0")


def test_the_shells_mirror_gets_no_token_that_is_meant_for_a_server(tmp_path, monkeypatch):
    endpoints = []
    monkeypatch.setattr(questions, "ask", lambda endpoint, *_: endpoints.append(endpoint))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1.mirror.test")
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")  # Nor does this hold on the server.
    deploy(tmp_path, small(LLAMA), APPROVED_TOKEN)
    assert endpoints == [questions.PUBLIC_HUB]


def test_a_parameter_that_names_a_refused_model_is_a_warning(tmp_path):
    config = f'{X_TO_Y}parameters {{ key: "name" value {{ string_value: "{LLAMA}" }} }}'
    assert "not been granted" in only(deploy(tmp_path, python_model("m", config), UNAPPROVED_TOKEN))
    assert deploy(tmp_path, {}, APPROVED_TOKEN) == []


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
def test_an_answer_that_is_not_the_hubs_own_is_a_warning(tmp_path, asked, status):
    proxy = Server(socket.create_server(("127.0.0.1", 0)), lambda _: Reply(status))
    try:
        url = f"http://127.0.0.1:{proxy.socket.getsockname()[1]}"
        warnings = deploy(tmp_path, small(LLAMA), APPROVED_TOKEN, HF_ENDPOINT=url)
    finally:
        proxy.close()
    assert f"status {status}" in only(warnings)
    assert asked == [], "The stack's endpoint comes before the shell's."


def test_a_hub_that_is_silent_or_away_is_one_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(questions, "SECONDS", 0.05)
    write(tmp_path, small(LLAMA, "a") | small(OPEN, "b"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://me:password@127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer in" in only(deploy(tmp_path, {}, APPROVED_TOKEN, HF_ENDPOINT=url))
    warning = only(deploy(tmp_path, {}, APPROVED_TOKEN, HF_ENDPOINT=url))
    assert "could not ask" in warning and "password" not in warning
    assert "not a web address" in only(deploy(tmp_path, {}, APPROVED_TOKEN, HF_ENDPOINT="mirror"))
