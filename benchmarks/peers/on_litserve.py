"""A model of `models.py`, served by LitServe."""

import litserve
from fastapi import Response
from models import SETTINGS, load, to_json


class Api(litserve.LitAPI):
    def setup(self, device):
        self.model = load()

    def decode_request(self, request):
        return request

    def batch(self, inputs):
        return inputs

    def predict(self, requests):
        # LitServe reads these anew for each batch, which spares a restart for each setting.
        self.max_batch_size, wait_ms = requests[0]["batching"]
        self.batch_timeout = wait_ms / 1000
        return self.model(requests)

    def encode_response(self, answer):
        return Response(to_json(answer), media_type="application/json")


if __name__ == "__main__":
    api = Api(max_batch_size=2, batch_timeout=0.002)
    server = litserve.LitServer(
        api,
        accelerator="cpu",  # `load` places the model itself.
        devices=1,
        workers_per_device=SETTINGS["workers"],
        timeout=False,
        fast_queue=True,
    )
    server.run(
        host="127.0.0.1",
        port=SETTINGS["port"],
        num_api_servers=SETTINGS["fronts"],
        log_level="warning",
        generate_client_file=False,
        timeout_keep_alive=600,
    )
