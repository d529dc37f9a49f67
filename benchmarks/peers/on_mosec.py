"""A model of `models.py`, served by mosec."""

import sys

import mosec
from models import SETTINGS, decode_jpeg, import_libraries, load, to_json


class Worker(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.model = load()

    def serialize(self, data):
        return to_json(data)

    def forward(self, data):
        return self.model(data)


class ImageWorker(Worker):
    def deserialize(self, data):
        return decode_jpeg(data)


class Decoder(mosec.Worker):
    def __init__(self):
        super().__init__()
        import_libraries()

    def deserialize(self, data):
        return data

    def forward(self, data):
        return decode_jpeg(data)


if __name__ == "__main__":
    sys.argv += ["--address", "127.0.0.1", "--port", str(SETTINGS["port"])]
    sys.argv += ["--timeout", "300000", "--log-level", "warning"]
    # A fork spares each worker the imports, but CUDA does not always survive one.
    start = SETTINGS.get("start", "fork" if SETTINGS["device"] == "cpu" else "spawn")
    if start == "fork":
        import_libraries()
    server = mosec.Server()
    routes = {}
    for workers, batch, wait_ms, _, decoders in SETTINGS["settings"]:
        runtime = mosec.Runtime(
            ImageWorker if "resnet" in SETTINGS["model"] else Worker,
            num=workers,
            max_batch_size=batch,
            max_wait_time=max(1, wait_ms),
            start_method=start,
        )
        alone = [{"OMP_NUM_THREADS": "1"}] * decoders
        before = [mosec.Runtime(Decoder, num=decoders, env=alone)] if decoders else []
        routes[f"/predict/{batch}/{wait_ms}"] = [*before, runtime]
    server.register_runtime(routes)
    server.run()
