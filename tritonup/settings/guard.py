"""Settings of the cost guard, on the targets that rent."""

from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from tritonup.settings.base import Settings
from tritonup.settings.values import Duration, Usd


class GuardSettings(Settings):
    """A target that bills by the hour."""

    budget_usd: Usd | None = Field(
        default=None, description="The most that the deployment may cost from create to destroy."
    )
    ttl: Duration | None = Field(
        default=None, description="How long the deployment may live, counted from its creation."
    )
    idle_timeout: Duration | None = Field(
        default=None,
        description="How long the deployment may go without an inference or a deployment step.",
    )
    monthly_budget_usd: Usd | None = Field(
        default=None,
        description="The most that this stack may cost in a calendar month, over all its servers.",
    )
    monthly_limit_usd: Usd | None = Field(
        default=None,
        description="The whole account's bill for the month at which the server is deleted.",
    )
    notify_url: SecretStr | None = Field(
        default=None,
        description="A Slack-compatible webhook for the guard's messages. Set it with `--secret`.",
    )
    allow_unlimited_spend: bool = Field(
        default=False,
        description="Deploy although none of `budgetUsd`, `ttl` and `monthlyBudgetUsd` is set.",
    )

    @field_validator("notify_url")
    @classmethod
    def _web_address(cls, value: SecretStr | None) -> SecretStr | None:
        if value is None:
            return None
        url = value.get_secret_value().strip()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # Its text can quote the address, which is a secret.
            valid = False
        if not valid or not url.isascii() or len(url.split()) > 1 or "@" in parts.netloc:
            raise ValueError("must be a URL such as https://hooks.slack.com/services/…")
        return SecretStr(url)
