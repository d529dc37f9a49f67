"""Each field of Triton's config either works or is reported."""

import pytest
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.tritonup.check.support.build import (
    MODEL_PY,
    X_TO_Y,
    ensemble,
    findings,
    only,
    python_model,
    step,
)
from tests.tritonup.check.support.cases import CACHE, adding, chain, limited, state
from tests.tritonup.check.support.graphs import files, model

ACCELERATED = 'optimization { execution_accelerators { gpu_execution_accelerator { name: "%s" } } }'
HISTOGRAM = (
    "model_metrics { metric_control { metric_identifier { family: %r } "
    "histogram_options { buckets: %s } } }"
)
FIRST_RESPONSE = "nv_inference_first_response_histogram_ms"
STREAMS = " model_transaction_policy { decoupled: true }"
SIZES = 'batch_input { target_name: "n" source_input: "x" data_type: TYPE_INT32 }'
READS_PARAMETERS = MODEL_PY.replace(
    "for _ in requests", "for request in requests if request.parameters()"
)
IN_VAIN = {
    "batch_input": adding(SIZES, "work the sizes out"),
    "batch_output": adding('batch_output { target_name: "y" source_input: "x" }', "no effect"),
    "cc_model_filenames": adding('cc_model_filenames { key: "7.5" value: "a.py" }', "no effect"),
    "model_operations": adding("model_operations {}", "no effect"),
    "cuda": adding("optimization { cuda { graphs: true } }", "`cuda` has no effect"),
    "eager_batching": adding("optimization { eager_batching: true }", "no effect"),
    "execution_accelerators": adding(ACCELERATED % "tensorrt", "`python` backend ignores it"),
    "gather_kernel_buffer_threshold": adding(
        "optimization { gather_kernel_buffer_threshold: 1 }", "no effect"
    ),
    "graph": adding("optimization { graph { level: 1 } }", "no effect"),
    "priority": adding("optimization { priority: PRIORITY_MAX }", "no effect"),
    "state": state('name: "z" data_type: TYPE_INT32 dims: 1 zero_data: true', "keep the state"),
    "host_policy": adding('instance_group { host_policy: "numa" }', "no host policies"),
    "secondary_devices": adding("instance_group { secondary_devices {} }", "Jetson"),
    "model_namespace": chain(
        step("a", {"x": "x"}, {"y": "y"}).replace("\n", ' model_namespace: "n"\n', 1),
        says="Triton sets it itself",
    ),
    "other configs": adding("", "read only config.pbtxt", {"m/configs/h100.pbtxt": ""}),
    "unknown histogram": adding(HISTOGRAM % ("latency", [1]) + STREAMS, "no histogram `latency`"),
    "falling buckets": adding(HISTOGRAM % (FIRST_RESPONSE, [2, 1]) + STREAMS, "must rise"),
    "histogram without a stream": adding(HISTOGRAM % (FIRST_RESPONSE, [1]), "only a decoupled"),
    "cached parameters": adding(CACHE, "reads the request's", {"m/1/model.py": READS_PARAMETERS}),
    "cached state": chain(
        a=X_TO_Y + "sequence_batching {}", config=X_TO_Y + CACHE, says="`a` keeps a state"
    ),
}
TURNED_ON = {"response_cache", "rate_limiter", "model_metrics"}
WORK_AS_THEY_ARE = {
    *("name", "platform", "backend", "runtime", "version_policy", "max_batch_size", "input"),
    *("output", "dynamic_batching", "default_model_filename", "metric_tags", "parameters"),
    *("model_warmup", "model_transaction_policy", "model_repository_agents"),
    *("input_pinned_memory", "output_pinned_memory", "direct", "oldest", "control_input"),
    *("max_sequence_idle_microseconds", "iterative_sequence", "max_inflight_requests"),
    *("model_name", "model_version", "input_map", "output_map"),
    *("kind", "count", "gpus", "profile", "passive"),
}


def test_every_field_of_the_schema_has_been_given_a_place():
    """It fails when a newer tritonclient brings a field that nobody has judged."""
    mixed = ("optimization", "sequence_batching", "ensemble_scheduling", "step", "instance_group")

    def fields(message):
        for field in message.fields:
            yield from fields(field.message_type) if field.name in mixed else [field.name]

    assert set(fields(ModelConfig.DESCRIPTOR)) - {*IN_VAIN, *TURNED_ON, *WORK_AS_THEY_ARE} == set()


@pytest.mark.parametrize("name", IN_VAIN)
def test_what_triton_accepts_and_does_not_give_is_a_warning(tmp_path, name):
    assert IN_VAIN[name].says in only(findings(tmp_path, IN_VAIN[name].files, "warning"))
    assert findings(tmp_path) == []


@pytest.mark.parametrize(
    "config", [CACHE, limited("r"), HISTOGRAM % (FIRST_RESPONSE, [1, 2]) + STREAMS]
)
def test_what_is_turned_on_gets_no_warning(tmp_path, config):
    assert findings(tmp_path, adding(config).files, "warning", target="ssh", host="h") == []


def test_an_accelerator_is_judged_by_the_backend_that_will_serve(tmp_path):
    onnx = files(ACCELERATED % "tensorrt", model((1, 3)))
    assert findings(tmp_path, onnx, "warning", target="ssh", host="h") == []
    assert "portable `onnxruntime`" in only(findings(tmp_path, None, "note", target="local"))
    misspelt = files(ACCELERATED % "trt", model((1, 3)))
    assert "It has `tensorrt`" in only(findings(tmp_path, misspelt, "warning"))


def test_an_agent_that_nvidia_s_image_lacks_is_an_error_only_there(tmp_path):
    agents = 'model_repository_agents { agents { name: "checksum" } agents { name: "decrypt" } }'
    host = {"target": "ssh", "host": "h"}
    assert "agent `decrypt`" in only(findings(tmp_path, adding(agents).files, **host))
    assert findings(tmp_path, **host, image="example.com/own:1") == []


def test_two_kinds_of_one_resource_clash_only_in_one_stack(tmp_path):
    both = python_model("a", X_TO_Y + limited("r")) | python_model("b", X_TO_Y + limited("r", True))
    assert "unlike in `a`" in only(findings(tmp_path, both, "warning"))
    assert "unlike in `a`" in only(findings(tmp_path, target="local"))
    assert findings(tmp_path, target="local", models="b") == []


def test_a_cached_ensemble_is_warned_of_a_member_that_reads_parameters(tmp_path):
    cached = ensemble(step("m", {"x": "x"}, {"y": "y"}), config=X_TO_Y + CACHE)
    given = python_model() | cached | {"m/1/model.py": READS_PARAMETERS}
    assert only(findings(tmp_path, given, "warning")).startswith("e/config.pbtxt:4: `m` reads")


def test_a_language_model_cannot_be_cached(tmp_path):
    given = {"m/config.pbtxt": f'backend: "vllm" {CACHE}', "m/1/model.json": '{"model": "a/b"}'}
    assert "cannot be cached" in only(findings(tmp_path, given))
