"""The reader must end, and never raise, whatever valid Python it is given."""

import ast
import random

import pytest

from tests.support.environment import CHECKOUT
from tritonup.code.program import Program

START = "class TritonPythonModel:\n    def initialize(self, args):\n        "


def read(folder, code):
    (folder / "1").mkdir(exist_ok=True)
    (folder / "1/model.py").write_text(code)
    program = Program(folder, {"1/model.py"}, "1/model.py", "1")
    called = program.given_to("InferenceRequest", 4, "model_name")
    return [use.value for use in (*program.opened(), *called)]


@pytest.mark.parametrize(
    "code",
    [
        "a = b\nb = a\nopen(a)\na()",
        "def f(x):\n    f(x)\n    f(x)\n    open(x)\nf(f)",
        "class A(B): ...\nclass B(A): ...\nA().run()",
        "from model import x\nfrom .model import *\nx()\nopen(x)",
        "a0 = 'x'\n" + "".join(f"a{n + 1} = a{n} + a{n}\n" for n in range(60)) + "open(a60)",
        "".join(f"def f{n}():\n    f{n + 1}(); f{n + 1}()\n" for n in range(300)) + "f0()",
        "open(" + " + ".join(["'a'"] * 900) + ")",
        START + "self.a = self.a.b\n        self.a.b.c()\n        open(self.a)",
        "from pathlib import Path\nopen(Path(__file__).parents[10**9])\nopen(*x)\nopen()",
    ],
)
def test_code_that_goes_in_circles_or_grows_gives_no_value(tmp_path, code):
    assert read(tmp_path, code) == []


@pytest.mark.parametrize("seed", range(6))
def test_real_code_with_its_expressions_shuffled_gives_only_text(tmp_path, seed):
    chance = random.Random(seed)
    tree = ast.parse(chance.choice(sorted(CHECKOUT.glob("tritonup/repository/*.py"))).read_text())
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    given = [ast.unparse(each) for call in calls for each in call.args]
    lines = [f"open({each})\npb.InferenceRequest(model_name={each})" for each in given]
    lines = [line for line in lines if not line.startswith("open(*")]
    code = "\n".join([ast.unparse(tree), *chance.sample(lines, len(lines) // 2), "open('last')"])
    assert "last" in read(tmp_path, code)
