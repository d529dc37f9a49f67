import signal

import pytest
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tritonup.errors import DeployError
from tritonup.progress import silent
from tritonup.targets.local.running import LocalFiles
from tritonup.targets.local.server import LocalServer
from tritonup.tune import TuneError
from tritonup.tune.live import borrowed


class Triton:
    def __init__(self, path, during_load=lambda config: None):
        self.server = LocalServer(path.name)
        self.server.folder.mkdir(parents=True)
        self.path, self.during_load, self.loads = self.server.unsettled, during_load, []

    def load(self, name, config=None):
        self.during_load(config)
        self.loads.append("trial" if config else "own")

    def borrowed(self):
        return borrowed("m", self, LocalFiles(self.server), silent)


def test_signals_cut_off_neither_a_trials_load_nor_the_way_back(tmp_path):
    triton = Triton(tmp_path, lambda config: signal.raise_signal(signal.SIGTERM))
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), triton.borrowed() as serve:
        serve(ModelConfig())
        serve(ModelConfig())
    assert triton.loads == ["trial", "own"]
    assert not triton.path.exists()
    assert signal.getsignal(signal.SIGTERM) == before


def test_the_marker_stays_when_the_way_back_fails(tmp_path):
    def fail(config):
        if not config:
            raise DeployError("Triton went away.")

    triton = Triton(tmp_path, fail)
    with pytest.raises(TuneError, match="Run `pulumi up`"), triton.borrowed() as serve:
        serve(ModelConfig())
    assert triton.path.exists()


def test_a_second_tuning_is_refused_and_leaves_the_firsts_marker(tmp_path):
    triton = Triton(tmp_path)
    with triton.borrowed():
        with pytest.raises(TuneError, match="being updated or tuned"), triton.borrowed():
            pass
        assert triton.path.exists()
    assert not triton.loads


def test_tuning_stops_when_an_update_has_come_between(tmp_path):
    triton = Triton(tmp_path)
    with pytest.raises(TuneError, match="changed the server"), triton.borrowed() as serve:
        serve(ModelConfig())
        triton.path.unlink()
        serve(ModelConfig())
    assert triton.loads == ["trial", "own"]
