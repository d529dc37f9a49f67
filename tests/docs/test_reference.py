"""The manual's lists against the code."""

import json
import pkgutil
import re

import pytest
import typer

from tests.support.environment import CHECKOUT
from tritonup.prices import DROPLET_SIZES, HOURS_A_MONTH
from tritonup_cli.main import build_app


def rows(page, start):
    """The cells of each table row that starts so."""
    lines = (CHECKOUT / "docs" / page).read_text().splitlines()
    found = [line.strip("| ").split(" | ") for line in lines if line.startswith(f"| {start}")]
    assert found, f"{page} has no row that starts with {start}"
    return found


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


@pytest.mark.parametrize(
    "name",
    [
        f"{quoted(module)[0]}:{name}"
        for module, names, _ in rows("reference/python-api.md", "`")
        for name in quoted(names)
    ],
)
def test_each_name_of_the_public_api_imports(name):
    assert callable(pkgutil.resolve_name(name))


def test_the_commands_page_lists_every_command():
    cells = [row[0] for row in rows("reference/commands.md", "`tritonup ")]
    listed = [one.removeprefix("tritonup ") for cell in cells for one in quoted(cell)]
    assert sorted(listed) == sorted(typer.main.get_command(build_app()).commands)


def test_the_outputs_page_lists_every_released_output_under_its_targets():
    record = json.loads((CHECKOUT / "tests/compat/records/ee3d050.json").read_text())["outputs"]
    listed = {target: {} for target in record}
    for names, where, _ in rows("reference/outputs.md", "`"):
        targets = set(record) - set(quoted(where)) if where.startswith("all") else quoted(where)
        for target in set(targets) & set(record):
            for name in quoted(names):
                listed[target][name] = "secret" if f"`{name}` (secret)" in names else "plain"
    for target, outputs in record.items():
        assert outputs.items() <= listed[target].items(), target


def test_the_droplets_prices_are_those_of_the_code():
    for sizes, _, hour, month, _ in rows("targets/digitalocean.md", "`gpu-"):
        for size in quoted(sizes):
            price = DROPLET_SIZES[size].hourly_usd
            assert (hour, month) == (f"${price:.2f}", f"${price * HOURS_A_MONTH:,.0f}")
