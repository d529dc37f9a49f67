import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.errors import SettingsError
from tritonup.redaction import secrets_in
from tritonup.settings import parse_settings
from tritonup.settings.api_keys import MOST_KEYS, NAME, NamedKey, parse_keys
from tritonup.settings.stack_file import ProjectFiles

SAM_AND_WEB = (NamedKey("sam", 60), NamedKey("web"))
PASTED = f"tritonup_{'5e' * 32}"


def keys(value):
    return parse_settings({"target": "ssh", "host": "gpu", "apiKeys": value}).api_keys


@pytest.mark.parametrize(
    "value",
    [
        {"web": {}, "sam": {"requestsPerMinute": 60}},
        {"web": None, "sam": {"requestsPerMinute": "60", "version": 1}},
        {"web": "{}", "sam": {"requestsPerMinute": 60.0}},
        ["web", {"name": "sam", "requestsPerMinute": 60}],
        [{"web": ""}, {"sam": {"requestsPerMinute": 60}}],
    ],
)
def test_keys_are_read_as_people_write_them_and_as_pulumi_passes_them(value):
    assert keys(value) == keys(json.dumps(value)) == SAM_AND_WEB


def test_names_alone_may_be_separated_by_commas():
    assert keys("web, no") == keys("[web, no]") == (NamedKey("no"), NamedKey("web"))
    assert keys("{}") == keys("[]") == keys("") == ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stacks_file_gives_the_same_keys_however_it_was_saved(tmp_path, encoding):
    text = "config:\n  target: ssh\n  host: gpu\n  apiKeys:\n    web:\n    sam:\n"
    text += "      requestsPerMinute: 60\n"
    (tmp_path / "Pulumi.ssh.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert ProjectFiles(tmp_path, "p", tmp_path).settings("ssh").api_keys == SAM_AND_WEB


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *(([name], "name 1 must be text") for name in ("a b", 'a";', "a$b", "é", "__a", "1", 7)),
        (["web", PASTED], "name 2 .* tritonup makes the keys"),
        ({"web": PASTED}, "`web` takes no value"),
        ({"web": 60}, "requestsPerMinute: 60"),
        ({"web": None, "requestsPerMinute": 60}, "Indent it"),
        (["web", "Web"], "names `Web` twice"),
        (["apikey"], "the stack's own key"),
        ({"web": {"requestPerMinute": 5}}, "Did you mean `requestsPerMinute`"),
        ({"web": {"version": []}}, "a number or a word"),
        *(
            ({"web": {"requestsPerMinute": limit}}, "whole number from 1")
            for limit in (0, -1, 1.5, "1,000", "1.000", "60/min", None, True, 10**7)
        ),
        ([f"k{number}" for number in range(MOST_KEYS + 1)], "at most 200"),
    ],
)
def test_a_mistake_is_named_and_a_pasted_key_is_not_shown(value, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        keys(value)
    assert "5e5e" not in str(raised.value)


@pytest.mark.parametrize("target", ["local", "kubernetes", "sagemaker"])
def test_keys_are_refused_where_no_gateway_would_check_them(target):
    with pytest.raises(SettingsError, match=f"not to {target}. The `{target}` target has no gate"):
        parse_settings({"target": target, "apiKeys": "web"})


_WORDS = st.sampled_from(["name", "requestsPerMinute", "version", "web"]) | st.text(max_size=5)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(_VALUES)
def test_any_value_gives_safe_keys_or_a_message(value):
    with suppress(ValueError):
        for key in parse_keys(value):
            assert NAME.fullmatch(key.name)
            assert key.requests_per_minute is None or key.requests_per_minute >= 1


def test_the_keys_among_outputs_count_as_secrets():
    assert set(secrets_in({"apiKey": "a", "apiKeys": {"web": "b"}, "release": "c"})) == {"a", "b"}
