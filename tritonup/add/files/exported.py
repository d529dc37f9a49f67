"""A `.pt2` archive from `torch.export.save`, which describes its tensors in full."""

from pathlib import Path

from tritonup.add.draft import AddError, Draft, json_file
from tritonup.add.files.options import Options
from tritonup.add.files.tensors import Port, batch_size, describing_files, sample_notes
from tritonup.backends.served.engine.exported_archive import Archive, Value, read_archive
from tritonup.backends.served.engine.settings import BACKEND

_FILE = "model.pt2"


def draft_exported(path: Path, name: str, options: Options) -> Draft:
    options.refuse_tensors(f"{path} describes its own tensors.")
    try:
        archive = read_archive(path)
    except ValueError as reason:
        raise AddError(f"{path} cannot be served. {reason}") from None
    inputs, outputs = (list(map(_port, side)) for side in (archive.inputs, archive.outputs))
    firsts = [size for value in archive.inputs for size in value.sizes[:1]]
    bound = min((size.most for size in firsts if size.most), default=None)
    tied = len({size.formula for size in firsts}) == 1
    most, notes = batch_size(options, _obstacle(archive), bound, tied=tied)
    # Later releases read the present layout. The earlier one was not kept stable.
    torch = f"torch=={archive.torch}.*" if archive.old_layout else f"torch>={archive.torch}"
    files = describing_files(
        BACKEND,
        inputs,
        outputs,
        most,
        comment=f"The tensors are those of 1/{_FILE}, whose names they must keep.",
        requirements=(torch, *options.requirements),
    )
    notes += sample_notes(files, inputs, guessed=False)
    notes.append(
        f"It was exported with torch {archive.torch}, so it requires `{torch}`. If an image's own "
        "torch is another, export it with that one."
    )
    if archive.training:
        notes.append(
            "It was exported in training mode, with dropout or batch statistics. Unless you want "
            "that, call `model.eval()` and export it again."
        )
    if archive.on_gpu:
        notes.append(
            "It was exported on a GPU, and loads only where there is one. To serve it anywhere, "
            "export `model.cpu()`."
        )
    model = {"1/model.json": json_file({"task": "torch-export", "model": _FILE})}
    return Draft(name, "a torch.export model", {**files, **model, f"1/{_FILE}": path}, tuple(notes))


def _port(value: Value) -> Port:
    shape = tuple(-1 if size.formula else size.example for size in value.sizes)
    return Port(value.name, value.data_type, shape, tuple(size.example for size in value.sizes))


def _obstacle(archive: Archive) -> str:
    values = [*archive.inputs, *archive.outputs]
    firsts = {value.sizes[0].formula if value.sizes else "" for value in values}
    if firsts == {""}:
        return (
            "the model was exported for one batch size; for batches, export it with "
            f"`dynamic_shapes={{{archive.inputs[0].name!r}: {{0: torch.export.Dim('batch')}}}}`"
        )
    batches = [size for value in archive.inputs for size in value.sizes[:1]]
    if "" in firsts or firsts != {size.formula for size in batches}:
        return "the tensors do not share one first dimension that varies"
    if any(size.symbols != {size.formula} for size in batches) or any(
        firsts & size.symbols for value in values for size in value.sizes[1:]
    ):
        return "the first dimension is tied to another size"
    if (least := max(size.least for size in batches)) > 1:
        return f"the first dimension must be at least {least}"
    return "in training mode one request could change another's answer" * archive.training
