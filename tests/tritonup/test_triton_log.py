from tritonup.triton_log import failure_reason

LOG = r"""
E1225 05:22:20.100000 71 server.cc:241] "CudaDriverHelper has not been initialized."
E1225 05:22:21.200000 71 backend_model.cc:692] "ERROR: Failed to create instance: bad hf_abcdefgh"
E1225 05:22:21.300000 71 model_lifecycle.cc:642] "failed to load 'm' version 1: bad hf_abcdefgh"
error: creating server: Internal - failed to load all models
"""


def test_the_reason_names_the_model_once_and_hides_secrets():
    reason = failure_reason(LOG, hide=["hf_abcdefgh", "1"])
    assert reason == "  failed to load 'm' version 1: bad [hidden]"


def test_a_log_without_errors_gives_its_end():
    assert failure_reason("started\n" * 99 + "Segmentation fault\n").endswith("Segmentation fault")
