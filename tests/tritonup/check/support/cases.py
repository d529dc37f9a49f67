"""Repositories with one fault each, and odd ones with none. Triton judges the same tables."""

from dataclasses import dataclass

from tests.tritonup.check.support.build import (
    MODEL_PY,
    PYTHON,
    X_TO_Y,
    ensemble,
    python_model,
    step,
    tensor,
)

CACHE = "response_cache { enable: true }\n"
BATCHES = X_TO_Y + "max_batch_size: 4\n"


@dataclass(frozen=True)
class Case:
    files: dict
    says: str = ""
    """Part of the error."""
    python: bool = False
    """Whether the verdict needs Triton's real Python backend."""


def adding(text, says="", files=None, **options):
    """A sound model, with `text` on line 4 of its config."""
    return Case(python_model(config=X_TO_Y + text) | (files or {}), says, **options)


def with_input(text, says=""):
    return adding(f'input {{ name: "z" data_type: TYPE_FP32 {text} }}', says)


def batched(text, says="", **options):
    return adding(f"max_batch_size: 4 {text}", says, **options)


def limited(resource, is_global=False):
    resources = f'resources {{ name: "{resource}" global: {is_global} count: 1 }}'
    return f"instance_group {{ kind: KIND_CPU rate_limiter {{ {resources} }} }}\n"


def reshaped(side, shape="[]"):
    """Batches of `x` to `y`, with a reshape on one side."""
    tensors = {"input": tensor("input", "x"), "output": tensor("output", "y")}
    tensors[side] = tensors[side].replace(" }", f" reshape {{ shape: {shape} }} }}")
    return "".join(tensors.values()) + "max_batch_size: 4\n"


def control(text, says):
    return adding(f'sequence_batching {{ control_input {{ name: "c" {text} }} }}', says)


def state(text, says=""):
    shared = 'input_name: "i" output_name: "o" data_type: TYPE_INT32 dims: -1'
    return adding(f"sequence_batching {{ state {{ {shared} initial_state {{ {text} }} }} }}", says)


def warmup(text, says="", files=None, size=1, **options):
    sample = f'model_warmup {{ batch_size: {size} inputs {{ key: "x" value {{ {text} }} }} }}'
    return adding(sample, says, files, **options)


def code(text, says="", config=X_TO_Y):
    return Case(python_model(config=config) | {"m/1/model.py": text}, says, python=True)


def chain(*steps, says="", a=X_TO_Y, b=X_TO_Y, config=X_TO_Y):
    """An ensemble of the members `a` and `b`, by default one after the other."""
    files = ensemble(*steps or (FIRST, SECOND), config=config)
    return Case(files | python_model("a", a) | python_model("b", b), says)


FIRST, SECOND = step("a", {"x": "x"}, {"y": "mid"}), step("b", {"x": "mid"}, {"y": "y"})
ZEROS = "data_type: TYPE_FP32 dims: 1 zero_data: true"
START = "control { kind: CONTROL_SEQUENCE_START int32_false_true: [ 0, 1 ] }"
DECOUPLED = "model_transaction_policy { decoupled: true }"
TWO_INPUTS = X_TO_Y + tensor("input", "w")
COMPLETES = f"""{MODEL_PY}
    @staticmethod
    def auto_complete_config(config):
        config.add_input({{"name": "x", "data_type": "TYPE_FP32", "dims": [1]}})
        config.add_output({{"name": "y", "data_type": "TYPE_FP32", "dims": [1]}})
        return config
"""

FAULTS = {
    # Syntax.
    "unknown field": adding("max_batchsize: 4", ":4: `max_batchsize` is not a field"),
    "camel case": adding("maxBatchSize: 4", "Did you mean `max_batch_size`?"),
    "misplaced field": adding("preferred_batch_size: 4", "belongs inside `dynamic_batching"),
    "unknown enum": adding("instance_group { kind: CPU }", "Did you mean `KIND_CPU`?"),
    "numpy's type": Case(python_model(config=tensor("input", "x", "1", "float32")), "TYPE_FP32"),
    "template": adding("max_batch_size: ${size}", ":4: The template `${size}` was never filled"),
    "quoted number": adding('max_batch_size: "4"', "Remove the quotes"),
    "bare string": adding("name: m", "Put it in quotes"),
    "typographic quotes": adding("name: \u201cm\u201d", "typographic quote"),
    "no-break space": adding("max_batch_size:\u00a04", "no-break space (U+00A0)"),
    "slashes": adding("// a note", "does not start a comment"),
    "equals sign": adding("max_batch_size = 4", "Write `:`"),
    "no colon": adding("max_batch_size 4", "lacks its colon"),
    "trailing comma": with_input("dims: [ 1, ]", "A list ends with a comma"),
    "no comma": adding("instance_group [ { count: 1 } { count: 1 } ]", "no comma between"),
    "open brace": adding("dynamic_batching {", ":4: This `{` is never closed"),
    "open string": adding('name: "m', "not closed on its line"),
    "windows path": adding(r'parameters { value { string_value: "C:\models" } }', "`\\m`"),
    "set twice": adding("max_batch_size: 4 max_batch_size: 8", "is set twice"),
    "two schedulers": adding("dynamic_batching {} sequence_batching {}", "exclude each other"),
    "underscore in number": adding("max_batch_size: 1_000", "_000"),
    "too large": adding("max_batch_size: 2147483648", "out of range"),
    "None as a size": with_input("dims: [ None ]", "A size that varies is -1"),
    "json": Case(python_model() | {"m/config.pbtxt": '{"name": "m"}'}, "this is not JSON"),
    "newer than the server": adding("model_metrics {}", "newer than the local Triton"),
    # Names and layout.
    "other name": adding('name: "n"', ":4: The config names the model `n`"),
    "space in name": Case(python_model("my model"), "passes to a shell", python=True),
    "accent in name": Case(python_model("modèle"), "is not ASCII", python=True),
    "space in group": adding('instance_group { name: "a b" }', "to a shell", python=True),
    "no version": Case({"m/config.pbtxt": PYTHON, "m/model.py": MODEL_PY}, "into `1/`"),
    "leading zero": Case({"m/config.pbtxt": PYTHON, "m/01/model.py": MODEL_PY}, "Rename `01`"),
    "root too high": Case(python_model("models/m"), "there is one further down"),
    "stray folder": Case(python_model() | {"docs/index.md": "…"}, "move it elsewhere"),
    "backup as version": adding("", "for version 2", {"m/2_old/model.py": MODEL_PY}, python=True),
    "newest is empty": adding("", "Version 2 has no `model.py`", {"m/2/": None}, python=True),
    "absent version": adding("version_policy { specific { versions: 3 } }", "has no folder"),
    "latest none": adding("version_policy { latest {} }", "serves no version"),
    "no backend": Case({"m/1/weights.bin": "…"}, "Cannot tell which backend"),
    "backend as platform": Case(
        python_model() | {"m/config.pbtxt": 'platform: "python"'}, 'Write `backend: "python"`'
    ),
    "mismatched pair": Case(
        {"m/config.pbtxt": 'backend: "onnxruntime" platform: "tensorrt_plan"', "m/1/": None},
        "does not go with",
    ),
    "missing agent": adding('model_repository_agents { agents { name: "x" } }', "no repository"),
    "missing labels": adding(
        tensor("output", "z", more='label_filename: "l"'), "m/l: The label file"
    ),
    "missing environment": adding(
        'parameters { key: "EXECUTION_ENV_PATH" '
        'value { string_value: "$$TRITON_MODEL_DIRECTORY/env.tar.gz" } }',
        "m/env.tar.gz: The environment is missing",
        python=True,
    ),
    "python syntax": code("def f(:\n", "model.py:1: It is not valid Python"),
    "no python class": code("class Model: ...\n", "no class `TritonPythonModel`"),
    # Tensors.
    "negative batch": adding("max_batch_size: -1", "is negative"),
    "no dims": with_input("", "has no `dims`"),
    "no type": adding('input { name: "z" dims: 1 }', "has no `data_type`"),
    "no tensor name": adding("input { data_type: TYPE_FP32 dims: 1 }", "Input 2 has no `name`"),
    "zero size": with_input("dims: [ 0 ]", "has the dims [0]"),
    "reshape count": with_input("dims: 6 reshape { shape: [ 2, 2 ] }", "not 6 and 4"),
    "reshape runs": with_input("dims: [ 2, -1 ] reshape { shape: [ -1, 2 ] }", "the same -1s"),
    "unbatched scalar": with_input("dims: 1 reshape {}", "reshaped to a scalar"),
    "image with batch": with_input("dims: [ 1, 3, 8, 8 ] format: FORMAT_NCHW", "needs 3 dims"),
    "shape tensor": with_input("dims: 1 is_shape_tensor: true", "only TensorRT"),
    "batch input source": adding(
        'batch_input { data_type: TYPE_INT32 source_input: "z" }', "which is not an input"
    ),
    # Schedulers, queues and instances.
    "preferred too large": batched("dynamic_batching { preferred_batch_size: 8 }", "is above"),
    "no default priority": batched("dynamic_batching { priority_levels: 2 }", "between 1 and 2"),
    "queue level": batched(
        "dynamic_batching { priority_levels: 2 default_priority_level: 1 "
        "priority_queue_policy { key: 3 value {} } }",
        "is for level 3",
    ),
    "ordered priorities": batched(
        "dynamic_batching { preserve_ordering: true priority_levels: 2 default_priority_level: 1 }",
        "only one priority level",
    ),
    "ordered delay": batched(
        "dynamic_batching { preserve_ordering: true "
        "default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 1 } }",
        "is DELAY",
    ),
    "cached stream": adding(f"{DECOUPLED} response_cache {{ enable: true }}", "cannot be cached"),
    "slot share": adding("sequence_batching { direct { minimum_slot_utilization: 50 } }", "share"),
    "control without values": control("control {}", "needs exactly one of"),
    "control twice": control(f"{START} {START}", "two controls of the kind"),
    "id type": control("control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_FP32 }", "id"),
    "state that varies": state('name: "s" data_type: TYPE_INT32 dims: -1 zero_data: true', "[-1]"),
    "negative state": state('name: "s" data_type: TYPE_INT32 dims: -2 zero_data: true', "[-2]"),
    "labels twice": adding(
        tensor("output", "z", more='label_filename: "l"') * 2, "labels twice", {"m/l": "a"}
    ),
    "folder as data": warmup('data_type: TYPE_FP32 dims: 1 input_data_file: ""', "is missing"),
    "state's file": state('name: "s" data_type: TYPE_INT32 dims: 1 data_file: "d"', "is missing"),
    "cpu with gpus": adding("instance_group { kind: KIND_CPU gpus: 0 }", "cannot list `gpus`"),
    "kind by number": adding("instance_group { kind: 9 }", "There is no kind 9"),
    "profile": adding('instance_group { profile: "0" }', "Only TensorRT"),
    "warm-up shape": warmup("data_type: TYPE_FP32 dims: 2 zero_data: true", "has the dims [2]"),
    "warm-up type": warmup("data_type: TYPE_INT32 dims: 1 zero_data: true", "is TYPE_INT32"),
    "warm-up batch": warmup(ZEROS, "batch of 2 is above", size=2, python=True),
    "warm-up file": warmup(
        'data_type: TYPE_FP32 dims: 1 input_data_file: "d"', "has 2 bytes", {"m/warmup/d": "12"}
    ),
    # Ensembles.
    "unknown member": chain(FIRST, SECOND.replace('"b"', '"bb"'), says="Did you mean `b`?"),
    "own member": chain(FIRST, SECOND.replace('"b"', '"e"'), says="call each other: e → e"),
    "no steps": Case(ensemble(), "has no `step`"),
    "default version": chain(FIRST, SECOND.replace("model_version: -1", ""), says="the default"),
    "misspelt tensor": chain(FIRST, SECOND.replace("mid", "mdi"), says="Did you mean `mid`?"),
    "written twice": chain(FIRST, FIRST, SECOND, says="`mid` is written twice"),
    "unused input": chain(config=TWO_INPUTS, says="No step reads the tensor `w`"),
    "unwritten output": chain(config=X_TO_Y + tensor("output", "z"), says="No step writes"),
    "cycle": chain(
        step("a", {"x": "x", "w": "y"}, {"y": "mid"}), SECOND, a=TWO_INPUTS, says="form a cycle"
    ),
    "unknown input": chain(FIRST, step("b", {"u": "mid"}, {"y": "y"}), says="has no input `u`"),
    "unfed input": chain(b=TWO_INPUTS, says="Nothing feeds the input `w` of `b`"),
    "types differ": chain(b=X_TO_Y.replace("FP32", "FP16", 1), says="TYPE_FP16 for `b`"),
    "shapes differ": chain(b=X_TO_Y.replace("[ 1 ]", "[ 2 ]", 1), says="and [2] for `b`"),
    "member's batch": chain(
        a=X_TO_Y + "max_batch_size: 2", config=X_TO_Y + "max_batch_size: 4\n", says="only of 2"
    ),
    "ensemble instances": chain(config=X_TO_Y + "instance_group {}\n", says="cannot have"),
    "ensemble backend": chain(config=X_TO_Y + PYTHON, says="An ensemble has no backend"),
    "scalar into a member": chain(
        a=BATCHES, b=BATCHES, config=reshaped("input"), says="e/config.pbtxt:2: The tensor `x` has"
    ),
    "scalar out of a member": chain(
        a=BATCHES, b=BATCHES, config=reshaped("output"), says="e/config.pbtxt:3: The tensor `y` has"
    ),
    "scalar on both sides": chain(
        a=reshaped("input"), b=BATCHES, config=reshaped("input"), says="only in the member's config"
    ),
    "ensemble's other rank": chain(
        a=BATCHES, b=BATCHES, config=reshaped("input", "[ 1, 1 ]"), says="[-1, 1, 1] for the ens"
    ),
    "ensemble's file": chain(
        config=X_TO_Y + 'default_model_filename: "model.py"\n', says="gives the ensemble a backend"
    ),
    "cached ensemble that streams": chain(
        a=X_TO_Y + DECOUPLED, config=X_TO_Y + CACHE, says="cannot be cached"
    ),
    "cached ensemble that says it streams": chain(
        config=X_TO_Y + CACHE + DECOUPLED + "\n", says="cannot be cached"
    ),
    "resource of two kinds": adding(limited("r") + limited("r", True), "unlike in an earlier"),
    "metric tag": adding('metric_tags { key: "my-team" value: "a" }', "crashes on the metric tag"),
    "joined streams": chain(
        FIRST,
        step("b", {"x": "mid", "w": "x"}, {"y": "y"}),
        a=X_TO_Y + DECOUPLED,
        b=TWO_INPUTS,
        says="joins a decoupled member's stream",
    ),
}

LEGAL = {
    "every spelling": adding(
        "max_batch_size: 0x4; input: < name: 'z' \"\\x7a\" data_type: 11 dims: [ - 1, 010 ] >,\n"
        "input [] dynamic_batching: { preserve_ordering: True }"
    ),
    "default set again": adding("max_batch_size: 0 max_batch_size: 4"),
    "latin-1 comment": Case(python_model() | {"m/config.pbtxt": PYTHON.encode() + b"# caf\xe9"}),
    "template in a parameter": adding('parameters { key: "a" value { string_value: "${a}" } }'),
    "key twice": adding('parameters { key: "a" value {} } parameters { key: "a" value {} }'),
    "accents and spaces": Case(
        python_model() | ensemble(step("m", {"x": "x"}, {"y": "y"}), name="mon modèle")
    ),
    "version zero": Case({"m/config.pbtxt": PYTHON, "m/0/model.py": MODEL_PY}),
    "ignored folders": adding("", files={"m/old/model.py": "", "m/02/model.py": "", "notes": ""}),
    "old version is empty": adding("", files={"m/0/": None}, python=True),
    "one version absent": adding("version_policy { specific { versions: [ 1, 3 ] } }"),
    "any platform on python": adding('platform: "mine"'),
    "batched scalar": batched(tensor("input", "z", more="reshape {}")),
    "batcher without batches": adding("dynamic_batching {}"),
    "skipped warm-up": warmup("dims: -1", size=0),
    "cache": adding(CACHE),
    "scalar in a member": chain(a=reshaped("input"), b=reshaped("output"), config=BATCHES),
    "scalar into an unbatched member": chain(
        a=X_TO_Y.replace("[ 1 ]", "[ -1 ]", 1), b=BATCHES, config=reshaped("input")
    ),
    "no config": Case({"m/1/model.py": COMPLETES}, python=True),
    "completed tensor": code(COMPLETES, config='input { name: "x" }'),
    "imported class": Case(
        python_model() | {"m/1/model.py": "from real import *", "m/1/real.py": MODEL_PY},
        python=True,
    ),
    "completed member": Case(
        ensemble(step("m", {"x": "x"}, {"y": "y"})) | {"m/1/model.py": COMPLETES}, python=True
    ),
    "optional input": chain(b=X_TO_Y + tensor("input", "w", more="optional: true")),
    "unbatched member": chain(
        a=X_TO_Y.replace("[ 1 ]", "[ -1, 1 ]"),
        b=X_TO_Y + "max_batch_size: 4",
        config=X_TO_Y + "max_batch_size: 4\n",
    ),
    "stream into a member": chain(a=X_TO_Y + DECOUPLED),
    "nested ensemble": Case(chain().files | ensemble(step("e", {"x": "x"}, {"y": "y"}), name="f")),
}
