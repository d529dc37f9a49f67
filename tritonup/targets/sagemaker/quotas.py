"""Whether the account may run the instances, asked before anything is created."""

from botocore.exceptions import BotoCoreError, ClientError

from tritonup.errors import DeployError
from tritonup.targets.sagemaker.account import Account


def how_to_request(account: Account, instance_type: str, count: int) -> str:
    return (
        f'Request at least {count} of the SageMaker quota "{_name(instance_type)}" at '
        f"https://{account.region}.console.aws.amazon.com/servicequotas/home/services/sagemaker/quotas"
    )


def check_quota(
    account: Account, instance_type: str, *, replicas: int, most_replicas: int, running: int
) -> list[str]:
    """Refuse what the quota cannot hold, and return warnings. An unknown quota passes."""
    quota = _quota(account, instance_type)
    # An update starts the new instances before it stops those that are running.
    ample = max(most_replicas, replicas + (running or replicas))
    if quota is None:
        return []
    has = f"The account may run {quota} of {instance_type} in {account.region}"
    request = how_to_request(account, instance_type, ample)
    if quota < replicas:
        raise DeployError(f"{has}, and the endpoint needs {replicas}. {request}")
    if quota < most_replicas:
        return [f"{has}, so the endpoint cannot scale to {most_replicas}. {request}"]
    if quota < ample:
        return [f"{has}, and an update runs the old and the new instances together. {request}"]
    return []


def _name(instance_type: str) -> str:
    return f"{instance_type} for endpoint usage"


def _quota(account: Account, instance_type: str) -> int | None:
    try:
        listing = account.client("service-quotas").get_paginator("list_service_quotas")
        pages = listing.paginate(ServiceCode="sagemaker", PaginationConfig={"PageSize": 100})
        quotas = (quota for page in pages for quota in page["Quotas"])
        return next(
            (int(q["Value"]) for q in quotas if q["QuotaName"] == _name(instance_type)), None
        )
    except (BotoCoreError, ClientError):
        return None
