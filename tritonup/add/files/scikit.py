"""A scikit-learn model. Only loading it tells what it takes and gives, so that is asked first."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from packaging.version import Version

import tritonup
from tritonup.add.config import Tensor, write_config
from tritonup.add.draft import AddError, Draft, json_file, lines_file
from tritonup.add.files.options import Options
from tritonup.add.files.scikit_file import Saved, merged, packages_for
from tritonup.backends.served.engine.settings import BACKEND
from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.repository.config import CONFIG
from tritonup.repository.findings import quoted
from tritonup.repository.sample import SAMPLE
from tritonup.repository.text import MOST_BYTES

# A call costs scikit-learn much the same for one row as for hundreds.
_USUAL_BATCH = 1024
_FIRST_FOR_NUMPY_2 = Version("1.4.2")
_LABELS = "labels.txt"
_LOAD_SECONDS = 600


def draft_scikit(
    saved: Saved, name: str, options: Options, allowed: Callable[[str], bool], report: OnProgress
) -> Draft:
    if options.outputs or options.max_batch_size == 0:
        raise AddError(
            "A scikit-learn model takes batches of rows, and gives `predict` and `predict_proba`. "
            "Leave out `--output` and `--max-batch-size 0`."
        )
    requirements = packages_for(saved, options.requirements)
    if saved.is_pickle:
        _ask(allowed, saved.path, "is a pickle")
    python = ensure_reader(requirements, saved.version, report)
    file = "model.joblib" if saved.is_pickle else "model.skops"
    report(f"Loading {saved.path.name} to find its inputs")
    found = _probe(python, saved, file, options, trusted=saved.is_pickle)
    if "untrusted" in found:
        _ask(allowed, saved.path, f"uses {quoted(found['untrusted'])}, which skops does not trust")
        found = _probe(python, saved, file, options, trusted=True)
    if "refusal" in found:
        raise AddError(f"{saved.path} cannot be served. {found['refusal']}")

    classes = found["classes"]
    labelled = len(classes) == 1 and all(text.isprintable() and text for text in classes[0])
    outputs = [
        Tensor(**each, label_filename=_LABELS * (labelled and each["name"] == "predict_proba"))
        for each in found["outputs"]
    ]
    inputs = [Tensor(**each) for each in found["inputs"]]
    files: dict[str, bytes | Path] = {
        CONFIG: write_config(
            BACKEND,
            inputs,
            outputs,
            max_batch_size=options.max_batch_size or _USUAL_BATCH,
            comment=f"The outputs are the results of the methods of those names in 1/{file}.",
        ),
        "requirements.txt": lines_file(merged(["pandas"] * bool(found["columns"]), requirements)),
        "1/model.json": json_file({"task": "scikit-learn", "model": file}),
        f"1/{file}": saved.path,
    }
    if len(sample := json_file({"inputs": found["sample"]})) <= MOST_BYTES:
        files[SAMPLE] = sample
    if labelled:
        files[_LABELS] = lines_file(classes[0])
    if found["columns"] and not found["by_name"]:
        files["columns.txt"] = lines_file(found["columns"])
    notes = _notes(found, inputs, requirements)
    return Draft(name, f"a scikit-learn {found['kind']}", files, tuple(notes))


def ensure_reader(requirements: Sequence[str], version: Version | None, report: OnProgress) -> Path:
    """A Python with the model's packages. One serves all the files of a scikit-learn version."""
    numpy = "numpy<2" if version and version < _FIRST_FOR_NUMPY_2 else "numpy"
    lines = sorted(merged([numpy, "pandas", "skops"], requirements))

    def build(folder: Path) -> None:
        report(f"Installing what reads the file, once: {', '.join(requirements)}")
        doing = "install the packages that read the file"
        run([sys.executable, "-m", "venv", "--without-pip", folder], doing=doing, timeout=120)
        (folder / "requirements.txt").write_bytes(lines_file(lines))
        pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python"), "install"]
        quick = ["--no-input", "--no-compile", "--only-binary", "scikit-learn,numpy,scipy,pandas"]
        try:
            run([*pip, *quick, "-r", folder / "requirements.txt"], doing=doing, timeout=1800)
        except DeployError as error:
            raise AddError(
                f"{error}\nIf that scikit-learn has no build for Python "
                f"{sys.version_info[0]}.{sys.version_info[1]}, train the model with a later one."
            ) from None

    content = json.dumps([sys.version, sys.base_prefix, lines])
    folder = cached_folder(f"readers/{hashlib.sha256(content.encode()).hexdigest()[:16]}", build)
    return folder / "bin/python"


def _ask(allowed: Callable[[str], bool], path: Path, reason: str) -> None:
    risk = f"{path} {reason}. Finding its inputs means loading it, which can run any code in it."
    if not allowed(f"{risk} Load it on this computer?"):
        raise AddError(f"{risk} It was not loaded. If you trust the file, pass `--trust-pickle`.")


def _probe(python: Path, saved: Saved, file: str, options: Options, *, trusted: bool) -> Any:
    """In a process of its own, which gets none of the user's environment variables."""
    stated = {tensor.name: [tensor.data_type, tensor.shape] for tensor in options.inputs}
    with tempfile.TemporaryDirectory(prefix="tritonup-") as scratch:
        folder = Path(scratch)
        (folder / file).symlink_to(saved.path.resolve())
        # Only this package: its neighbours would hide a requirement that the server will lack.
        (folder / "tritonup").symlink_to(Path(tritonup.__file__).parent)
        question = {"file": file, "trusted": trusted, "stated": stated}
        (folder / "question.json").write_text(json.dumps(question), encoding="ascii")
        run(
            [python, "-P", Path(__file__).with_name("scikit_probe.py")],
            doing=f"load {saved.path}",
            timeout=_LOAD_SECONDS,
            env={"PYTHONPATH": scratch},
            cwd=folder,
        )
        return json.loads((folder / "answer.json").read_bytes())


def _notes(found: Any, inputs: Sequence[Tensor], requirements: Sequence[str]) -> list[str]:
    notes = []
    if len(found["classes"]) == 1:
        notes.append(f"`predict_proba` is in the order {quoted(found['classes'][0], 20)}.")
    elif found["classes"]:
        orders = "; then ".join(map(quoted, found["classes"][:8]))
        notes.append(f"`predict_proba` has each target's classes in turn: {orders}.")
    if found["columns"] and not found["by_name"]:
        notes.append(f"`{inputs[0].name}` takes the columns in the order of columns.txt.")
    if optional := [tensor.name for tensor in inputs if tensor.optional]:
        notes.append(f"A request may leave out {quoted(optional)}, which the model then fills in.")
    if loose := [line for line in requirements if line != "skops" and "=" not in line]:
        notes.append(
            f"The file does not say which version of {quoted(loose)} saved it. Pin that in "
            "requirements.txt."
        )
    return notes
