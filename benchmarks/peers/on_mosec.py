"""A model of `models.py`, served by mosec."""

import sys

import mosec
from models import SETTINGS, import_libraries, load


class Worker(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.model = load()

    def forward(self, data):
        return self.model(data)


if __name__ == "__main__":
    sys.argv += ["--address", "127.0.0.1", "--port", str(SETTINGS["port"])]
    sys.argv += ["--timeout", "300000", "--log-level", "warning"]
    import_libraries()  # Once, and not in each worker.
    server = mosec.Server()
    routes = {}
    for workers, batch, wait_ms, _ in SETTINGS["settings"]:
        runtime = mosec.Runtime(
            Worker,
            num=workers,
            max_batch_size=batch,
            max_wait_time=max(1, wait_ms),
            start_method="fork",
        )
        routes[f"/predict/{batch}/{wait_ms}"] = [runtime]
    server.register_runtime(routes)
    server.run()
