import re

from tests.faults import matrix
from tests.support.environment import CHECKOUT


def test_the_documented_counts_are_those_of_a_run_of_the_whole_matrix():
    page = (CHECKOUT / "docs/developing/faults.md").read_text()
    documented = {name: int(n) for name, n in re.findall(r"(?m)^\| ([\w-]+) \| (\d+) \|", page)}
    faults = [cell.fault for cell in matrix.cells()]
    assert documented == {one: faults.count(one) for one in matrix.FAULTS} | {"all": len(faults)}


def test_a_seed_gives_one_sample_and_other_seeds_reach_every_quick_cell():
    counts = {"destroy": 1, "first": 1, "update": 3}
    assert matrix.sample(1, **counts) == matrix.sample(1, **counts)
    reached = {cell for seed in range(600) for cell in matrix.sample(seed, **counts)}
    quick = {cell for cell in matrix.cells() if not cell.waits_out_a_timeout}
    assert reached == {cell for cell in quick if cell.scenario in counts}
