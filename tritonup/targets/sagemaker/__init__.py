"""The `sagemaker` target: a rented endpoint on AWS."""

from collections.abc import Iterator

from tritonup.state import RecordedDeployment, StackState
from tritonup.targets import Cloud, Feature, Target


def _recorded(state: StackState) -> Iterator[RecordedDeployment]:
    for one in state.dynamic("SageMakerName"):
        name, account = one["outputs"]["name"], one["outputs"]["account"]
        yield RecordedDeployment(one["id"], CLOUD.name, (name,), account["id"], account["region"])


CLOUD = Cloud(
    name="aws",
    title="AWS",
    noun="endpoint",
    credentials="AWS credentials and a region",
    hours_a_month=730,
    server_output="endpointName",
    recorded=_recorded,
    account=f"{__name__}.cloud:Region",
    machines=f"{__name__}.profile:machines",
)
TARGET = Target(
    name="sagemaker",
    recognises=lambda outputs: bool(outputs.get("endpointName")),
    lacks={
        Feature.APP: "`app` cannot run on sagemaker, whose image starts Triton itself, on a model "
        "repository. Use another target, or turn the script into a Python model.",
        Feature.GATEWAY: "The `sagemaker` target has no gateway. Callers sign their requests with "
        "AWS credentials instead of sending an API key.",
        Feature.MONITOR: "A SageMaker endpoint has no port that Prometheus could scrape. Its "
        "figures are in CloudWatch, under AWS/SageMaker, and `tritonup status` shows them.",
        Feature.OPENAI: "A SageMaker endpoint takes only signed requests, so it runs no OpenAI "
        "front. Use `tritonup.openai.adapter.Adapter` in your code, which also takes the aliases.",
        Feature.TUNE: "A SageMaker endpoint cannot load another config while it runs. Run "
        "`tritonup tune` on a host with a similar GPU, and deploy the result.",
        Feature.TUNNEL: "A SageMaker endpoint has no ports, only AWS's InvokeEndpoint call. "
        "Use `tritonup infer`, or `tritonup.client.connect` in Python.",
    },
    cloud=CLOUD,
    settings=f"{__name__}.settings:SageMakerSettings",
    profile=f"{__name__}.profile:describe",
    component="infra.sagemaker:SageMaker",
    running=f"{__name__}.running:EndpointRunning",
    doctor=f"{__name__}.doctor:check_endpoint",
    client=f"{__name__}.client:SageMakerClient.from_outputs",
)
