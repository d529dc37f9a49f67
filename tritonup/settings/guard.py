"""Settings of the cost guard, on the targets that rent."""

from pydantic import Field, SecretStr

from tritonup.settings.base import Settings
from tritonup.settings.values import Duration, Usd


class GuardSettings(Settings):
    """A target that bills by the hour."""

    budget_usd: Usd | None = Field(
        default=None, description="The most that the deployment may cost from create to destroy."
    )
    ttl: Duration | None = Field(default=None, description="How long the deployment may live.")
    idle_timeout: Duration | None = Field(
        default=None, description="How long the deployment may go without an inference."
    )
    monthly_limit_usd: Usd | None = Field(
        default=None,
        description="Tear down when the whole account's bill for the month passes this.",
    )
    notify_url: SecretStr | None = Field(
        default=None, description="A Slack-compatible webhook for the guard's messages."
    )
