"""A model whose code calls another."""

import pytest

from tests.tritonup.check.support.build import ensemble, findings, only, step, write
from tests.tritonup.check.support.code import (
    CALL,
    ENDPOINT,
    EVERY_TARGET,
    LOCAL,
    app_faults,
    caller,
    faults,
    model,
)
from tritonup.add.removing import remove_model
from tritonup.errors import TritonupError
from tritonup.repository import build_release
from tritonup.settings.stack_file import ProjectFiles

OTHERS = model(name="a") | model(name="b")


def deployed(root, files, *names):
    return [one.name for one in build_release(write(root, files), names or ["m"]).models]


def asking(name, top="", initialize="pass"):
    return model(top, initialize, CALL.replace("NAME", name))


@pytest.mark.parametrize("stack", EVERY_TARGET)
def test_a_callee_is_deployed_and_checked_with_its_caller(tmp_path, stack):
    assert faults(tmp_path, caller("a") | OTHERS, **stack, models="m") == []
    notes = findings(tmp_path, None, "note", **stack, models="m")
    assert "m/1/model.py:15: It calls `a`, which is therefore deployed too." in "".join(notes)
    assert "a/1/model.py" in only(faults(tmp_path, {"a/1/model.py": "("}, **stack, models="m"))


@pytest.mark.parametrize(
    ("files", "callees"),
    [
        (asking("'a'"), "a"),
        (asking("NEXT", "NEXT = 'a'"), "a"),
        (asking("self.next", initialize="self.next = 'a'"), "a"),
        (asking("'a' if answer.any() else 'b'"), "?ab"),
        (asking("ROUTES[answer[0]]", "ROUTES = {0: 'a', 1: 'b'}"), "?ab"),
        (model(each="for n in ('a', 'b'):\n    pb.InferenceRequest(model_name=n)"), "?ab"),
        (model(each="[pb.InferenceRequest(model_name=n) for n in ['a', 'b']]"), "?ab"),
        (model(each="pb.InferenceRequest('', 0, [], ['y'], 'a')"), "a"),
        (
            model("from ask import ask", each="ask('a')\nask(name='b')")
            | {"m/1/ask.py": "def ask(name):\n    pb.InferenceRequest(model_name=name)"},
            "ab",
        ),
        (
            model("def work():\n    pb.InferenceRequest(model_name='a')", "Thread(target=work)"),
            "?a",
        ),
        (asking("os.environ['NEXT']"), ""),
        (asking("'m'"), ""),
        (model("def unused():\n    pb.InferenceRequest(model_name='a')"), ""),
        (model("if __name__ == '__main__':\n    pb.InferenceRequest(model_name='a')"), ""),
        (model("# pb.InferenceRequest(model_name='a')"), ""),
        (model() | {"m/1/old.py": "pb.InferenceRequest(model_name='a')"}, ""),
    ],
)
def test_a_sure_callee_is_brought_and_a_possible_one_is_a_warning(tmp_path, files, callees):
    *brought, last = deployed(tmp_path, files | OTHERS)
    assert (sorted(brought), last) == (list(callees.partition("?")[0]), "m")
    warned = [said.split("`")[1] for said in faults(tmp_path, **LOCAL, models="m")]
    assert sorted(warned) == list(callees.partition("?")[2])
    assert faults(tmp_path, **LOCAL, models="m,a,b") == []


def test_a_missing_callee_is_only_a_warning_if_the_code_can_do_without(tmp_path):
    code = "reply = pb.InferenceRequest(model_name='x').exec()\nif not reply.has_error():\n    pass"
    assert only(faults(tmp_path, model(each=code))).startswith("warning m/1/model.py:15")


def test_calls_are_followed_through_ensembles_and_in_circles(tmp_path):
    files = caller("e") | ensemble(step("a", {"x": "x"}, {"y": "y"}))
    files |= caller("b", "a") | caller("m", "b") | model(name="unused")
    assert deployed(tmp_path, files) == ["b", "a", "e", "m"]
    assert sorted(deployed(tmp_path, caller("e", "b"), "e")) == ["a", "b", "e"]
    assert [one.name for one in build_release(tmp_path, ["m"]).entry_points] == ["m"]
    assert faults(tmp_path, **LOCAL, models="m") == []


def test_a_callee_that_does_not_exist_is_an_error_if_the_call_is_sure(tmp_path):
    said = only(faults(tmp_path, caller("ecko") | model(name="echo")))
    assert said.startswith("error m/1/model.py:15: It calls the model `ecko`, which is not in")
    assert said.endswith("Did you mean `echo`?")
    sometimes = model(each="if answer.any():\n    pb.InferenceRequest(model_name='ecko')")
    assert only(faults(tmp_path, sometimes)).startswith("warning m/1/model.py:16")
    loaded = asking("'ecko'", initialize="pb.load_model(model_name='ecko', files={})")
    assert faults(tmp_path, loaded) == []


def test_a_callee_cannot_be_removed(tmp_path):
    write(tmp_path / "model_repository", caller("a") | OTHERS)
    write(tmp_path, {"Pulumi.yaml": "name: project\nruntime: python\n"})
    with pytest.raises(TritonupError, match="The code of `m` calls `a`"):
        remove_model(ProjectFiles.find(tmp_path), "a", may_delete=lambda question: True)
    assert (tmp_path / "model_repository/a/1/model.py").exists()


def test_a_multi_model_endpoint_cannot_call_and_the_advice_leads_to_one_that_can(tmp_path):
    said = only(faults(tmp_path, caller("a") | OTHERS, **ENDPOINT, models="m,a"))
    assert said.startswith("error m/1/model.py:15: It calls `a`")
    assert "Run `pulumi config set models m`" in said
    assert faults(tmp_path, **ENDPOINT, models="m") == []


@pytest.mark.parametrize(
    ("bound", "url", "count"),
    [
        ("'echo'", "localhost", 1),
        ("'ecko'", "localhost", 0),
        ("name", "localhost", 0),
        ("'echo'", "grpc://other.example.com:8001", 0),
    ],
)
def test_an_app_can_call_only_what_it_binds(tmp_path, bound, url, count):
    code = f"def f(): ModelClient({url!r}, 'ecko')\ntriton.bind({bound}, f)"
    said = app_faults(tmp_path, code)
    assert ["Did you mean `echo`?" in text for text in said] == [True] * count
