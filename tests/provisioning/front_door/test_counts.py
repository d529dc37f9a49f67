from provisioning.front_door import counts
from provisioning.gateway_agent.counting import Meter

LINES = [
    "web\t/v1/chat/completions\t200\tmy%20model\t10\t5\n",
    "web\t/v1/chat/completions\t200\tmy%20model\t7\t1\n",
    "web\t/v1/completions\t400\tmy%20model\t0\t0\n",
    "sam\t/v1/embeddings\t200\tembed\t3\t0\n",
]


class Host:
    def __init__(self, folder):
        folder.mkdir()
        self.log, self.metrics = folder / "log", folder / "metrics"
        self.meter = Meter(folder / "counts", [str(self.log)], self.metrics, folder)

    def count(self, text):
        with self.log.open("a") as log:
            log.write(text)
        self.meter.catch_up()
        return counts.read(self.metrics.read_text())


def test_the_doors_sums_follow_the_gpus(tmp_path):
    gpu, door, before = Host(tmp_path / "gpu"), Host(tmp_path / "door"), {}
    for text in (LINES[0], "".join(LINES), "", LINES[3] * 5):
        now = gpu.count(text)
        assert door.count(counts.log_lines(before, now)) == now
        before = now
    assert before["web\tmy model\tprompt"] == 27
