"""Whether the models fit the GPU's memory, alone and together. `tritonup.sizing` does the sums.

An error rests on lower bounds only. What might not fit once overheads are added is a warning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.architecture import architecture_of, portable_language
from tritonup.check.models import Checked
from tritonup.check.vllm import Engine
from tritonup.repository.findings import Severity, quoted
from tritonup.sizing import fit
from tritonup.sizing.hardware import Catalogue, Gpus, in_gib
from tritonup.sizing.language import DEFAULT_SHARE, SHARE, LanguageModel
from tritonup.sizing.needs import HOLD_THEIR_FILE, Need, needs_of, of_file, on_each_gpu
from tritonup.sizing.shares import divide, own_shares
from tritonup.sizing.summary import name_offer

_MOST_SHARE = 0.95


def check_memory(
    models: Sequence[Checked],
    gpus: Gpus,
    *,
    runs_vllm: bool,
    portable: bool = False,
    catalogue: Catalogue | None = None,
    measured: Sequence[Need] | None = None,
    advises: bool = False,
) -> None:
    """`portable` says that the portable engine is known to serve the `vllm` models.

    `catalogue` has the machines that the stack could name instead. `measured` is what `measure`
    gave for these models or more, if the caller has that. `advises` makes every error a warning,
    for a card that torch may not be able to use, so that the CPU serves.
    """
    names = {model.report.source.name for model in models}
    measured = measure(models, portable=portable) if measured is None else measured
    needs = [need for need in measured if need.name in names]
    _Judge(models, needs, gpus, catalogue, runs_vllm=runs_vllm, advises=advises).judge()


def measure(models: Sequence[Checked], *, portable: bool = False) -> list[Need]:
    """The needs with the release's shares, and with what the checks learnt of the files."""
    by_name = {model.report.source.name: model for model in models}
    needs = divide(needs_of([model.report.source for model in models]))
    return [each for need in needs for each in _refined(need, by_name[need.name], portable)]


def _refined(need: Need, model: Checked, portable: bool) -> Iterator[Need]:
    source = model.report.source
    if need.language:
        if engine := _engine_of(need, model):
            if portable:
                yield replace(need, language=portable_language(engine))
            else:
                yield replace(need, language=LanguageModel(engine.values, architecture_of(engine)))
    elif source.backend in HOLD_THEIR_FILE:
        files, folder = source.listing.files, f"{need.version}/"
        held = {path for path in model.contents.weights if path.startswith(folder)} & files.keys()
        yield replace(need, **of_file(sum(files[path].st_size for path in held)))
    else:
        yield need


def _engine_of(need: Need, model: Checked) -> Engine | None:
    path = f"{need.version}/model.json"
    return next((engine for engine in model.contents.engines if engine.path == path), None)


class _Judge:
    def __init__(
        self,
        models: Sequence[Checked],
        needs: list[Need],
        gpus: Gpus,
        catalogue: Catalogue | None,
        *,
        runs_vllm: bool,
        advises: bool,
    ) -> None:
        self._advises = advises
        self._models = {model.report.source.name: model for model in models}
        self._needs, self._gpus, self._catalogue = needs, gpus, catalogue
        self._card, self._runs_vllm = gpus.bytes_each, runs_vllm

    def judge(self) -> None:
        # A share that tritonup gave is too small only because of the others, so they are named.
        blamed = {need.name for need, _ in self._crowded(self._needs) if need.given_share}
        counted = []
        for need in self._needs:
            if not need.copies(self._gpus.count):
                continue  # It names a GPU that is not there, which has its own finding.
            engine = _engine_of(need, self._models[need.name])
            self._note_gaps(need, engine)
            language = None if need.name in blamed else need.language
            if not (engine and language) or self._check_alone(need, language, engine):
                counted.append(need)
        if placed := self._crowded(counted):
            self._report_crowd(placed)

    def _crowded(self, needs: list[Need]) -> list[tuple[Need, int]]:
        """Those on the first GPU that has too many. The others usually have the same."""
        each = on_each_gpu(needs, self._gpus.count)
        return next((placed for placed in each if fit.is_crowded(placed, self._card)), [])

    @cached_property
    def _larger(self) -> str:
        """A sentence that names the cheapest machine that would do."""
        catalogue, counted = self._catalogue, [need for need in self._needs if need.enough]
        if not catalogue or not all(need.known for need in counted):
            return ""
        if not (offer := fit.cheapest(counted, catalogue)):
            return ""
        size = name_offer(offer, catalogue)
        return f" The cheapest `{catalogue.setting}` that holds the stack's models is {size}."

    def _note_gaps(self, need: Need, engine: Engine | None) -> None:
        report, language = self._models[need.name].report, need.language
        if not (engine and language):
            if not need.known and report.source.backend not in HOLD_THEIR_FILE:
                cause = "Its files do not show how much GPU memory it needs, so it was not counted."
                fix = "Leave room for it, or give it KIND_CPU."
                if report.source.backend == BACKEND:
                    fix = "Set `parameters` in model.json to the number that the model has."
                report.add("note", ("backend",), cause, fix)
        elif not need.known:
            if not engine.folder and not engine.model.startswith("/"):
                cause = f"tritonup cannot tell offline whether `{engine.model}` fits in the GPU."
                fix = f"Add it with `tritonup add`, or run `{_download(engine)}` and check again."
                engine.add("note", "model", cause, fix)
        elif not language.bytes_per_token and not language.fixed_cache:
            cause = f"The KV cache of `{engine.model}` was not counted, since its size is unknown."
            engine.add("note", "model", cause, "Leave room for `max_model_len` tokens.")

    def _cannot_start(self, need: Need) -> bool:
        language = need.language
        if not language or language.shape.guessed or "hf_overrides" in language.values:
            return False
        if self._runs_vllm:
            return language.least > fit.room(need, self._card)
        return language.weights > self._card  # The portable engine takes only what it needs.

    def _check_alone(self, need: Need, language: LanguageModel, engine: Engine) -> bool:
        """Returns False after an error."""
        if not fit.is_short(need, self._card):
            return True
        room, weights, cache = fit.room(need, self._card), language.weights, language.cache
        unpacked = language.unpacks and language.shape.parameters
        roughly = "roughly (going by its name) " * (language.shape.guessed and not need.added)
        of_cache = "" if language.fixed_cache else f" for {language.tokens:,} tokens"
        cause = (
            f"`{engine.model}` needs {roughly}{in_gib(weights)} for "
            + ("unpacked weights" if unpacked else "weights")
            + (f" and {in_gib(cache)} of KV cache{of_cache}" if cache else "")
            + f" on each GPU, and gets {in_gib(room)} of the {self._gpus.card}'s "
            + f"{in_gib(self._card)}."
            + " That leaves little for activations." * (weights + cache <= room)
        )
        per_token = 0 if language.fixed_cache or need.given_share else language.bytes_per_token
        spare = (room - weights - language.working) // per_token // 1024 * 1024 if per_token else 0
        if spare > 0:
            key, fix = "max_model_len", f'Set `"max_model_len": {spare}` or less.'
        elif language.within_share <= _MOST_SHARE * self._card:
            key, fix = SHARE, f"Raise `{SHARE}`."
        elif language.unpacks and not unpacked:
            key, fix = "model", "Use a larger GPU, or a model with fewer parameters."
            if language.element_bytes == 4:
                fix = f'Set `"dtype": "half"` to halve the weights. Or {fix[0].lower()}{fix[1:]}'
        elif unpacked:
            key, fix = (
                "model",
                "Use a larger GPU, or a vLLM image, which keeps GGUF weights packed.",
            )
        else:
            key = "model"
            fix = "Use a larger GPU, several with `tensor_parallel_size`, or quantize it."
        fatal = self._cannot_start(need)
        severity, fix = self._weighed(fix + self._larger, fatal=fatal)
        engine.add(severity, key, cause, fix)
        return not fatal

    def _least(self, need: Need) -> int:
        """What an instance certainly takes."""
        if not (language := need.language):
            return need.weights * need.certain
        if not (need.given_share or language.fixed_cache) and self._runs_vllm:
            return int(need.share * self._card)
        if language.shape.guessed:
            return 0
        return language.least if self._runs_vllm else language.weights

    def _report_crowd(self, placed: list[tuple[Need, int]]) -> None:
        card = self._card
        placed.sort(key=lambda each: -fit.asks(each[0], card) * each[1])
        least = sum(self._least(need) * count for need, count in placed)
        starved = any(need.given_share and self._cannot_start(need) for need, _ in placed)
        if least > card and not starved:
            sizes = [self._least(need) * count for need, count in placed]
            verb, together = "need", least
        else:
            sizes = [fit.asks(need, card) * count for need, count in placed]
            verb, together = "need about" if starved else "may need", fit.total(placed, card)
        named = [(need.name, size) for (need, _), size in zip(placed, sizes, strict=True) if size]
        parts = ", ".join(f"`{name}` {in_gib(size)}" for name, size in named[:8])
        cause = (
            f"The models {verb} {in_gib(together)} of one {self._gpus.card}, which has "
            f"{in_gib(card)}: {parts}{', and more' * (len(named) > 8)}."
        )
        fix = _about_shares([need for need, _ in placed])
        fix += f"Use fewer instances or models, or a larger GPU.{self._larger}"
        report = self._models[placed[0][0].name].report
        severity, fix = self._weighed(fix, fatal=least > card or starved)
        report.add(severity, ("instance_group",), cause, fix)

    def _weighed(self, fix: str, *, fatal: bool) -> tuple[Severity, str]:
        if self._advises:
            return "warning", f"{fix} Or serve from the CPU, with KIND_CPU in `instance_group`."
        return "error" if fatal else "warning", fix


def _about_shares(needs: list[Need]) -> str:
    claiming = any(need.language and not need.given_share for need in needs)
    if own := own_shares(needs):
        return f"Remove `{SHARE}` from {quoted(own)}, so that tritonup divides the card by need. "
    return f"Lower `{SHARE}`, which is {DEFAULT_SHARE} unless it is set. " if claiming else ""


def _download(engine: Engine) -> str:
    if not (remote := engine.on_hub):
        return f"hf download {engine.model}"
    files = remote.file or f"--include '*{remote.quantization}*.gguf'"
    return f"hf download {remote.repository} {files}"
