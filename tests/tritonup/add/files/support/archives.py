"""PyTorch's archives, with only the entries that describe the model. They need no torch."""

import json

from tests.tritonup.check.support.build import zipped

LEAF = {"type": None, "context": None, "children_spec": []}


def torchscript(path, forward):
    code = f"class Net(Module):\n  def forward(self: __torch__.Net, {forward}:\n    pass\n"
    entries = {"data.pkl": b"\x80\x02c__torch__\nNet\n", "code/__torch__.py": code}
    zipped(path, entries | {"constants.pkl": ""})
    return path


def tree(kind, *children, keys=None):
    return {"type": kind, "context": json.dumps(keys), "children_spec": children}


def program(given, result, *, ranges=None, takes=LEAF, gives=LEAF, nodes=(), device="cpu"):
    """`x` to one result. A size that is a text is a symbol, and was 4 in the example."""

    def size(one):
        symbol = {"expr_str": f"Symbol('{one}', integer=True)", "hint": {"as_int": 4}}
        return {"as_expr": symbol} if isinstance(one, str) else {"as_int": one}

    tensors = {
        name: {"dtype": 7, "sizes": list(map(size, shape)), "device": {"type": device}}
        for name, shape in (("x", given), ("y", result))
    }
    call = {"in_spec": json.dumps([1, takes]), "out_spec": json.dumps([1, gives])}
    module = {
        "graph": {"tensor_values": tensors, "nodes": [{"target": t, "inputs": []} for t in nodes]},
        "signature": {
            "input_specs": [
                {"parameter": {}},
                {"user_input": {"arg": {"as_tensor": {"name": "x"}}}},
            ],
            "output_specs": [{"user_output": {"arg": {"as_tensor": {"name": "y"}}}}],
        },
        "module_call_graph": [{"signature": call}],
    }
    bounds = {name: {"min_val": a, "max_val": b} for name, (a, b) in (ranges or {}).items()}
    whole = {"graph_module": module, "range_constraints": bounds, "torch_version": "2.9.1+cu128"}
    return json.dumps(whole)


def exported(path, *shapes, **options):
    zipped(path, {"archive_format": "pt2", "models/model.json": program(*shapes, **options)})
    return path
