import pytest

from tritonup.guard.servers import Work
from tritonup_cli.cost import requests_line, work_line

BATCH = "A request may hold a batch of many rows."


@pytest.mark.parametrize(
    ("count", "since_restart", "said"),
    [
        (None, True, "unknown, as no metrics could be read."),
        (0, True, "none yet."),
        (1, True, "1 since Triton last started, too few to give a cost per thousand."),
        (99, False, "99, too few to give a cost per thousand."),
        (100, False, f"100, which cost $20.0000 per thousand. {BATCH}"),
        (
            4000,
            True,
            f"4,000 since Triton last started, which cost at most $0.5000 per thousand. {BATCH}",
        ),
    ],
)
def test_cost_counts_requests_and_prices_only_a_fair_number(count, since_restart, said):
    assert requests_line(count, 2, since_restart=since_restart) == f"Requests: {said}"


def test_rows_and_tokens_take_the_place_of_requests():
    assert work_line(Work(198, 50_000, 7_000_000), 0.02, since_restart=True) == (
        "Rows: 50,000 since Triton last started, which cost at most $0.0004 per thousand.\n"
        "Tokens: 7,000,000, of prompts and answers."
    )
