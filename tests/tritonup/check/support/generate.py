"""Random repositories that Triton loads, and blind changes of one thing in them.

The changes know the schema and nothing of `check`, so they also find rules that it lacks.
"""

import copy
import math
import re
from dataclasses import dataclass, field

from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.tritonup.check.support.build import MODEL_PY

_TYPES = ("TYPE_FP32", "TYPE_INT32", "TYPE_INT64", "TYPE_BOOL", "TYPE_STRING", "TYPE_FP16")
_NUMBERS = (-2, -1, 0, 1, 2, 3, 4, 9)
_ODD_WORDS = ("other", "a-b", "_a", "model.onnx", "model.graphdef", "ensemble")
_TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|\S')
_STRAYS = (
    *"{}[]<>:,;-#\"'=\\/.\u00a0",
    *("0x4", "04", "09", "1.0", "1e0", "1_0", "2f", "+1", "True", "t", '"a"', "[]", "{}", "${n}"),
)
# Whether these work depends on the machine and on what is installed, not on the repository.
_NOT_THE_REPOSITORYS = ("backend", "runtime", "gpus")


@dataclass
class Repository:
    configs: dict = field(default_factory=dict)
    other: dict = field(default_factory=dict)

    def files(self, rng):
        texts = {f"{n}/config.pbtxt": render(c, rng) for n, c in self.configs.items()}
        return texts | self.other


def valid(rng, prefix):
    """One model, or an ensemble with its members."""
    repository = Repository()
    batch = rng.choice((0, 4, 8))
    given = [_tensor(rng, f"in{i}") for i in range(rng.randint(1, 2))]
    if rng.random() < 0.45:
        _model(rng, repository, f"{prefix}m", batch, given, [_tensor(rng, "out")], _FEATURES)
    else:
        _ensemble(rng, repository, f"{prefix}e", batch, given, may_nest=True)
    return repository


def _ensemble(rng, repository, name, batch, given, *, may_nest):
    """Returns its outputs."""
    unread, known, steps = list(given), list(given), []
    count = rng.randint(1, 3)
    for index in range(count):
        reads = unread if index == 0 else rng.sample(known, rng.randint(1, 2))
        unread = [tensor for tensor in unread if tensor not in reads]
        member, most = f"{name}m{index}", batch * rng.choice((1, 2))
        own_in = [{**tensor, "name": f"in{i}"} for i, tensor in enumerate(reads)]
        if may_nest and rng.random() < 0.15:
            own_out = _ensemble(rng, repository, member, most, own_in, may_nest=False)
        else:
            own_out = [_tensor(rng, f"out{i}") for i in range(rng.randint(1, 2))]
            features = (*_OF_MEMBERS, _stream) if may_nest and count == 1 else _OF_MEMBERS
            _model(rng, repository, member, most, own_in, own_out, features, chance=0.15)
        writes = [{**tensor, "name": f"t{len(known) + i}"} for i, tensor in enumerate(own_out)]
        steps.append(
            {
                "model_name": member,
                "model_version": rng.choice((-1, 1)),
                "input_map": {a["name"]: b["name"] for a, b in zip(own_in, reads, strict=True)},
                "output_map": {a["name"]: b["name"] for a, b in zip(own_out, writes, strict=True)},
            }
        )
        known, unread = known + writes, unread + writes
    rng.shuffle(steps)
    config = {"platform": "ensemble", "max_batch_size": batch, "input": given, "output": unread}
    config["ensemble_scheduling"] = {"step": steps}
    repository.configs[name] = json_format.ParseDict(config, ModelConfig())
    repository.other[f"{name}/1/"] = None
    return unread


def _tensor(rng, name):
    dims = [rng.choice((-1, 1, 1, 2, 3)) for _ in range(rng.choice((1, 1, 2, 3)))]
    return {"name": name, "data_type": rng.choice(_TYPES), "dims": dims}


def _model(rng, repository, name, batch, inputs, outputs, features, chance=0.3):
    config = {"backend": "python", "max_batch_size": batch, "input": inputs, "output": outputs}
    config, files = copy.deepcopy(config), {"1/model.py": MODEL_PY}
    for add in features:
        if rng.random() < chance:
            add(rng, config, files)
    if rng.random() < 0.5:
        config["name"] = name
    repository.configs[name] = json_format.ParseDict(config, ModelConfig())
    repository.other |= {f"{name}/{path}": content for path, content in files.items()}


def _reshape(rng, config, files):
    tensor = rng.choice(config["input"] + config["output"])
    dims = tensor["dims"]
    shapes = [[1, *dims], [*dims, 1], dims] if -1 in dims else [[math.prod(dims)], [1, *dims]]
    if set(dims) == {1} and config.get("max_batch_size"):
        shapes += [[], []]
    tensor["reshape"] = {"shape": rng.choice(shapes)}


def _versions(rng, config, files):
    files["3/model.py"] = MODEL_PY
    policies = ({"all": {}}, {"latest": {"num_versions": 2}}, {"specific": {"versions": [3]}})
    config["version_policy"] = rng.choice(policies)


def _labels(rng, config, files):
    config["output"][0]["label_filename"], files["labels.txt"] = "labels.txt", "no\nyes\n"


def _instances(rng, config, files):
    config["instance_group"] = [{"kind": rng.choice(("KIND_CPU", "KIND_MODEL")), "count": 1}]


def _dynamic(rng, config, files):
    queue = {"timeout_action": rng.choice(("DELAY", "REJECT")), "default_timeout_microseconds": 9}
    priorities = {"priority_levels": 2, "default_priority_level": 1}
    config["dynamic_batching"] = rng.choice(
        ({"preserve_ordering": True}, priorities | {"priority_queue_policy": {2: queue}})
    ) | {"preferred_batch_size": [2, 4] if config["max_batch_size"] else []}


def _sequence(rng, config, files):
    config.pop("dynamic_batching", None)
    start = {
        "kind": "CONTROL_SEQUENCE_START",
        rng.choice(("int32", "fp32")) + "_false_true": [0, 1],
    }
    corrid = {"kind": "CONTROL_SEQUENCE_CORRID", "data_type": "TYPE_UINT64"}
    initial = {"name": "zero", "data_type": "TYPE_INT32", "dims": [2]}
    initial |= rng.choice(({"zero_data": True}, {"data_file": "data"}))
    files["initial_state/data"] = bytes(8)
    state = {"input_name": "was", "output_name": "is", "data_type": "TYPE_INT32", "dims": [-1]}
    config["sequence_batching"] = {
        "control_input": [
            {"name": "start", "control": [start]},
            {"name": "id", "control": [corrid]},
        ],
        "state": [state | {"initial_state": [initial]}],
        **rng.choice(({"direct": {}}, {"oldest": {"max_candidate_sequences": 2}})),
    }


def _warmup(rng, config, files):
    files["warmup/data"] = bytes(8 * 27)
    sources = ({"zero_data": True}, {"random_data": True}, {"input_data_file": "data"})
    inputs = {
        tensor["name"]: {"data_type": tensor["data_type"], "dims": list(map(abs, tensor["dims"]))}
        | rng.choice(sources[: 2 if tensor["data_type"] == "TYPE_STRING" else 3])
        for tensor in config["input"]
    }
    config["model_warmup"] = [{"name": "first", "batch_size": 1, "inputs": inputs}]


def _ragged(rng, config, files):
    source = {"source_input": ["in0"]}
    config["batch_input"] = [source | {"target_name": ["sizes"], "data_type": "TYPE_INT32"}]
    config["batch_output"] = [source | {"target_name": ["out"]}]


def _optional(rng, config, files):
    config["input"].append(_tensor(rng, "extra") | {"optional": True})


def _stream(rng, config, files):
    if config.get("backend"):
        config.pop("response_cache", None)
    config["model_transaction_policy"] = {"decoupled": True}


def _cache(rng, config, files):
    if "sequence_batching" not in config:
        config["response_cache"] = {"enable": True}


def _rate_limit(rng, config, files):
    name = rng.choice(("each", "all"))
    limiter = {"resources": [{"name": name, "global": name == "all", "count": 2}], "priority": 1}
    config["instance_group"] = [{"kind": "KIND_CPU", "rate_limiter": limiter}] * rng.randint(1, 2)


def _tuning(rng, config, files):
    accelerators = {"cpu_execution_accelerator": [{"name": "openvino"}]}
    config |= rng.choice(
        (
            {"metric_tags": {"team": "a b"}, "parameters": {"key": {"string_value": "1"}}},
            {"optimization": {"execution_accelerators": accelerators, "cuda": {"graphs": True}}},
            {"cc_model_filenames": {"7.5": "model.py"}, "default_model_filename": "model.py"},
        )
    )


_OF_MEMBERS = (_reshape, _dynamic, _sequence, _optional, _cache, _rate_limit)
_FEATURES = (
    *(_reshape, _versions, _labels, _instances, _dynamic, _sequence, _warmup, _ragged),
    *(_optional, _cache, _rate_limit, _tuning, _stream),
)


def graft_a_feature(repository, rng):
    """Give any model, an ensemble too, something that is sound elsewhere."""
    name = rng.choice(list(repository.configs))
    config = json_format.MessageToDict(repository.configs[name], preserving_proto_field_name=True)
    config.setdefault("max_batch_size", 0)
    for tensor in config["input"] + config["output"]:
        tensor["dims"] = list(map(int, tensor["dims"]))
    often = (_reshape, _stream, _cache) * 3
    files, add = {}, rng.choice((*_FEATURES, *often, _unbatch, _odd_tag, _other_kind_of_resource))
    if add in (_dynamic, _sequence):  # A config has one scheduler.
        for key in ("dynamic_batching", "sequence_batching", "ensemble_scheduling"):
            config.pop(key, None)
    add(rng, config, files)
    repository.configs[name] = json_format.ParseDict(config, ModelConfig())
    repository.other |= {f"{name}/{path}": content for path, content in files.items()}


def _odd_tag(rng, config, files):
    config["metric_tags"] = {rng.choice(("", "1", "é", "a b", "model", *_ODD_WORDS)): "x"}


def _other_kind_of_resource(rng, config, files):
    _rate_limit(rng, config, files)
    group = copy.deepcopy(config["instance_group"][0]) | {"passive": rng.random() < 0.2}
    group["rate_limiter"]["resources"][0]["global"] ^= True
    config["instance_group"] = [group, *config["instance_group"][: rng.randint(0, 1)]]


def _unbatch(rng, config, files):
    """Move the batch into the dims, or only forget it."""
    config["max_batch_size"] = 0
    for tensor in config["input"] + config["output"] if rng.random() < 0.7 else ():
        tensor["dims"].insert(0, rng.choice((-1, -1, 2)))


def drop_a_file(repository, rng):
    """Any but an ensemble's empty version folder, which a release puts back."""
    del repository.other[rng.choice([name for name in repository.other if name[-1] != "/"])]


def render(config, rng):
    """The config in one of the text format's styles."""
    text = text_format.MessageToString(
        config,
        as_one_line=rng.random() < 0.2,
        use_short_repeated_primitives=rng.random() < 0.7,
        pointy_brackets=rng.random() < 0.1,
        force_colon=rng.random() < 0.3,
    )
    return (
        text.replace("\n", rng.choice(("\n", ",\n", " # a note\n")))
        .replace("{,", "{")
        .replace("<,", "<")
    )


def change_a_field(repository, rng):
    """Set, clear or repeat one field anywhere in one config."""
    config = rng.choice(list(repository.configs.values()))
    texts = [text_format.MessageToString(each) for each in repository.configs.values()]
    words = sorted({"", *_ODD_WORDS, *re.findall(r'"([^"]*)"', "".join(texts))})
    message = rng.choice(list(_messages(config)))
    present = [descriptor for descriptor, _ in message.ListFields()]
    _change(message, present if present and rng.random() < 0.6 else None, rng, words)


def _messages(message):
    yield message
    for descriptor, value in message.ListFields():
        inner = (
            value.values() if _is_map(descriptor) else value if descriptor.is_repeated else [value]
        )
        for item in inner:
            if hasattr(item, "ListFields"):
                yield from _messages(item)


def _is_map(descriptor):
    return descriptor.message_type and descriptor.message_type.GetOptions().map_entry


def _change(message, among, rng, words):
    choices = [f for f in among or message.DESCRIPTOR.fields if f.name not in _NOT_THE_REPOSITORYS]
    if not choices:
        return
    chosen = rng.choice(choices)
    value = getattr(message, chosen.name)
    if among and rng.random() < 0.25:
        message.ClearField(chosen.name)
    elif _is_map(chosen):
        key, inner = (chosen.message_type.fields_by_name[name] for name in ("key", "value"))
        if value and rng.random() < 0.5:
            del value[rng.choice(sorted(value))]
        if inner.message_type:
            _change(value[_value(key, rng, words)], None, rng, words)
        else:
            value[_value(key, rng, words)] = _value(inner, rng, words)
    elif chosen.message_type and chosen.is_repeated:
        if value and rng.random() < 0.5:
            value.add().CopyFrom(value[0])
        else:
            _change(value.add(), None, rng, words)
    elif chosen.message_type:
        value.SetInParent()
        _change(value, None, rng, words)
    elif not chosen.is_repeated:
        setattr(message, chosen.name, _value(chosen, rng, words))
    elif value and rng.random() < 0.6:
        value[rng.randrange(len(value))] = _value(chosen, rng, words)
    else:
        value.append(_value(chosen, rng, words))


def _value(descriptor, rng, words):
    if descriptor.enum_type:
        return rng.choice([v.number for v in descriptor.enum_type.values if v.name != "KIND_GPU"])
    if descriptor.cpp_type == descriptor.CPPTYPE_STRING:
        return rng.choice(words)
    if descriptor.cpp_type == descriptor.CPPTYPE_BOOL:
        return rng.random() < 0.8
    unsigned = descriptor.cpp_type in (descriptor.CPPTYPE_UINT32, descriptor.CPPTYPE_UINT64)
    return rng.choice(_NUMBERS[2:] if unsigned else _NUMBERS)


def change_a_token(files, rng):
    """Drop, double, replace or add one token of one config."""
    name = rng.choice([name for name in files if name.endswith(".pbtxt")])
    text = files[name]
    token = rng.choice(list(_TOKEN.finditer(text)))
    stray = rng.choice(_STRAYS)
    new = rng.choice(("", f"{token[0]} {token[0]}", stray, f"{token[0]}{stray}", token[0][:-1]))
    files[name] = text[: token.start()] + new + text[token.end() :]
