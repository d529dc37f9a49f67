import pytest

from tests.support.environment import CHECKOUT
from tritonup.errors import SettingsError
from tritonup.settings import parse_settings, reference
from tritonup.settings.parse import settings_classes


def local(**values):
    return parse_settings({"target": "local", **values})


def test_values_arrive_from_pulumi_as_text():
    settings = local(port="9000", models='["a", "b"]', env='{"N": 1, "ON": true, "S": "x y"}')
    assert (settings.port, settings.models) == (9000, ("a", "b"))
    assert settings.plain_env() == {"N": "1", "ON": "true", "S": "x y"}


@pytest.mark.parametrize("text", ["a,b", " a , b, ", "[a, b]", "['a', 'b', 'a']"])
def test_models_can_be_typed_on_one_line(text):
    assert local(models=text).models == ("a", "b")


def test_one_error_lists_every_problem():
    with pytest.raises(SettingsError) as error:
        local(modelRepo="x", port="80", ttl="8h")
    assert "`modelRepo` is not a setting. Did you mean `modelRepository`?" in str(error.value)
    assert "`port`: must be greater than or equal to 1024" in str(error.value)
    assert "`ttl` applies to digitalocean and sagemaker, not to local" in str(error.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [({}, "has no `target`"), ({"target": "sagemakr"}, "Did you mean `sagemaker`")],
)
def test_a_missing_or_misspelt_target_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        parse_settings(values)


@pytest.mark.parametrize("env", ["TOKEN=hunter2", '{"TOKEN=hunter2": ""}', '{"T": ["hunter2"]}'])
def test_an_error_about_env_does_not_quote_a_value(env):
    with pytest.raises(SettingsError, match="`env`") as error:
        local(env=env)
    assert "hunter2" not in str(error.value)


def test_settings_do_not_print_their_variables():
    assert "hunter2" not in repr(local(env={"ANY": "hunter2"}))


def test_variables_are_secret_when_encrypted_or_named_like_a_secret():
    values = {"target": "local", "env": {"HF_TOKEN": "x", "TOKENIZERS_PARALLELISM": "false"}}
    assert parse_settings(values).secret_env_names() == {"HF_TOKEN"}
    assert parse_settings(values, secret_keys=["env"]).secret_env_names() == set(values["env"])


def test_every_setting_is_described():
    fields = [
        item for settings in settings_classes().values() for item in settings.model_fields.items()
    ]
    assert [name for name, field in fields if name != "target" and not field.description] == []


def test_the_settings_reference_is_what_the_code_says():
    assert (CHECKOUT / "docs/reference/settings.md").read_text() == reference.render(), (
        "Run `make docs`."
    )
