from rich.console import Console

from tritonup.ops.figures import Gpu, Traffic
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus, Spend
from tritonup_cli.ops import view


def test_every_figure_is_shown_and_a_servers_text_stays_text():
    traffic = Traffic(9, 0, 0, 1234.5, 0, 7.25, 0.031, 12, "lifetime")
    report = DeploymentStatus(
        "do-gpu",
        "digitalocean",
        Health.DEGRADED,
        release="abc",
        address="https://host.test:8000",
        window_seconds=2,
        models=[
            ModelStatus("[red]m", "python", True, ("1", "2"), traffic),
            ModelStatus("b", None, False),
        ],
        gpus=[Gpu("GPU-a", 0.62, 0.25, 20 * 2**30)],
        spend=Spend(2.28, 0.76, 14, "2027-01-15T16:00:00Z", 5400, "ttl"),
        notes=["said \x1b[2J[/x]"],
    )
    console = Console(width=200, force_terminal=False)
    with console.capture() as shown:
        console.print(view.render(report))
    assert [" ".join(line.split()) for line in shown.get().splitlines() if line] == [
        "do-gpu (digitalocean): degraded",
        "Release abc at https://host.test:8000",
        "Calls Failed Batch Queue Compute",
        "Model Versions Engine /s /s size ms ms",
        "[red]m 1, 2 python 1,234 0 7.2* 0.03* 12.0*",
        "b not ready - - - - - -",
        "* The mean since the model loaded, because it had no requests just now.",
        "GPU (GPU-a): 62% busy, 25% of 20 GiB in use.",
        "Spent: $2.28 of $14.00, at $0.76 an hour.",
        "Time left: 1h 30m, because of its ttl.",
        "said \\x1b[2J[/x]",
    ]
