"""Small random models with every option that the engine follows, against the reference libraries.

It runs where torch is. The engine runs in this process, on all of a case's texts at once.
"""

import itertools
import json
import time
from unittest.mock import patch

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tritonup.backends.served.engine import text as tasks
from tritonup.backends.served.engine.checkpoint import Checkpoint
from tritonup.backends.served.engine.hardware import Hardware
from tritonup.backends.served.engine.pipeline import Pipeline, Row
from tritonup.backends.served.engine.settings import Settings

WORDPIECE = "sentence-transformers/all-MiniLM-L6-v2"
BYTE_PAIRS = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    *("a", "Two Words", "UPPER and lower", "Très bien! 素晴らしい 🙂", "  spaces\taround \n"),
    *("a [PAD] in the middle", "more words than the limit " * 30, " " * 3000 + "late words"),
    *("z" * 3000, "word " * 9, "word " * 10, "word " * 11),
]
WIDTH = 32
SIZE = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZE |= {"vocab_size": 30522, "max_position_embeddings": 64, "initializer_range": 0.3}
WIDE = SIZE | {"intermediate_size": 48}
CONFIGS = {
    "bert": lambda **more: transformers.BertConfig(**WIDE, **more),
    "distilbert": lambda **more: transformers.DistilBertConfig(**SIZE, hidden_dim=48, **more),
    "roberta": lambda **more: transformers.RobertaConfig(**WIDE, pad_token_id=0, **more),
    "xlm-roberta": lambda **more: transformers.XLMRobertaConfig(**WIDE, pad_token_id=0, **more),
    "relu-bert": lambda **more: transformers.BertConfig(**WIDE, hidden_act="relu", **more),
    "electra": lambda **more: transformers.ElectraConfig(**WIDE, **more),
    # Its convolutions reach into the padding.
    "convbert": lambda **more: transformers.ConvBertConfig(**WIDE, **more),
    "llama": lambda **more: transformers.LlamaConfig(**WIDE | {"vocab_size": 49152}, **more),
}
TASKS = {
    "embedding": tasks.Embedding,
    "reranking": tasks.Reranking,
    "text-classification": tasks.TextClassification,
}


def save(folder, family, kind=transformers.AutoModel, template=None, **more):
    model = kind.from_config(CONFIGS[family](**more))
    for weight in model.parameters():
        if weight.ndim == 1:  # Biases start at 0 and norms at 1, where they change nothing.
            weight += torch.randn_like(weight) / 4
    model.save_pretrained(folder)
    name = BYTE_PAIRS if family == "llama" else WORDPIECE
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=60)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return str(folder)


def ours(folder, task, rows, *, as_on_a_gpu=False, parameters=None, **settings):
    settings = Settings(task, folder.name, **{"precision": "float32", **settings})
    served = TASKS[task](Checkpoint(folder, settings, "cpu"))
    if as_on_a_gpu:
        served.network.attention_padding = 40
    given = [Row(tuple(text.encode() for text in row), parameters or {}) for row in rows]
    results = Pipeline(served, 2, lambda: None).run(given)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return served.outputs(results)


def apart(got, expected):
    assert np.shape(got) == np.shape(expected), (np.shape(got), np.shape(expected))
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def embedding(folder, prompt_name=None, **options):
    expected = SentenceTransformer(str(folder)).encode(TEXTS, prompt_name, batch_size=1)
    parameters = {"prompt_name": prompt_name} if prompt_name else {}
    got = ours(folder, "embedding", [(t,) for t in TEXTS], parameters=parameters, **options)
    return apart(got["embedding"], expected)


def staged(folder, family, *stages, transformer=None, **options):
    first = modules.Transformer(save(folder / "bare", family), **(transformer or {}))
    SentenceTransformer(modules=[first, *stages], **options).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


def embedding_cases(folder):
    for family in CONFIGS:
        kind = transformers.AutoModelForCausalLM if family == "llama" else transformers.AutoModel
        save(folder / family, family, kind)
        yield f"bare {family}", embedding(folder / family)
    yield "attention as on a GPU", embedding(folder / "roberta", as_on_a_gpu=True)
    yield "small passes", embedding(folder / "bert", max_batch_tokens=20)
    every = modules.Pooling(WIDTH, modules.Pooling.POOLING_MODES, include_prompt=False)
    prompts = {"prompts": {"query": "Ask this: ", "old": "Once, "}, "default_prompt_name": "old"}
    for family in ("bert", "electra"):
        model = staged(folder / f"every-{family}", family, every, **prompts)
        for name in (None, "query", "document"):
            yield f"every pooling on {family} with the prompt {name}", embedding(model, name)
        model = staged(folder / f"cls-{family}", family, modules.Pooling(WIDTH, "cls"), **prompts)
        yield f"cls pooling on {family}", embedding(model)
    after = [modules.Dense(WIDTH, 24), modules.Dropout(), modules.LayerNorm(24)]
    after += [modules.Dense(24, 20, False, None, use_residual=True), modules.Normalize()]
    after += [modules.Dense(20, 20, use_residual=True)]
    model = staged(folder / "dense", "distilbert", modules.Pooling(WIDTH), *after, truncate_dim=12)
    yield "stages after pooling", embedding(model)

    model = staged(folder / "old", "llama", modules.Pooling(WIDTH))
    flags = {f"pooling_mode_{mode}": True for mode in ("mean_tokens", "cls_token", "lasttoken")}
    old = {"1_Pooling/config.json": {"word_embedding_dimension": WIDTH, **flags}}
    old["sentence_bert_config.json"] = {"max_seq_length": 9, "do_lower_case": True}
    for name, content in old.items():
        (model / name).write_text(json.dumps(content))
    yield "files of an older release", embedding(model)


def scoring_cases(folder):
    kind = transformers.AutoModelForSequenceClassification
    long = (TEXTS[6], "one two " * 31, "three four " * 20, "five " * 13)
    pairs = [*zip(TEXTS, TEXTS[::-1], strict=True), *itertools.product(long, repeat=2)]
    for family in ("bert", "distilbert", "xlm-roberta", "electra"):
        expected = CrossEncoder(save(folder / family, family, kind, num_labels=1))
        got = ours(folder / family, "reranking", pairs, as_on_a_gpu=family == "bert")["score"]
        yield f"reranking with {family}", apart(got[:, 0], expected.predict(pairs, batch_size=1))
    problems = [(family, None) for family in ("bert", "distilbert", "roberta", "convbert", "llama")]
    for family, problem in [
        *problems,
        ("bert", "multi_label_classification"),
        ("bert", "regression"),
    ]:
        model = folder / f"{family}-{problem}"
        save(model, family, kind, id2label=dict(enumerate("abç")), problem_type=problem)
        classify = transformers.pipeline("text-classification", str(model), device="cpu")
        ranked = [classify([text], top_k=None, truncation=True)[0] for text in TEXTS]
        scores = [[one["score"] for one in sorted(row, key=lambda x: x["label"])] for row in ranked]
        got = ours(model, "text-classification", [(text,) for text in TEXTS])
        assert [label.decode() for label in got["label"][:, 0]] == [r[0]["label"] for r in ranked]
        yield f"classification with {family}, {problem}", apart(got["probs"], np.array(scores))


def refusal(folder, task, **settings):
    try:
        ours(folder, task, [("",)], **settings)
    except ValueError as error:
        return str(error)
    return "It was served."


def seconds_for_a_long_pair(folder):
    served = tasks.Reranking(Checkpoint(folder, Settings("reranking", folder.name), "cpu"))
    start = time.process_time()
    served.prepare([Row((b"one two " * 5000,) * 2, {})])
    return time.process_time() - start


def precision_on(capability, config):
    with patch("torch.cuda.get_device_capability", return_value=capability):
        return str(Hardware("cuda:0", "auto", config).dtype).removeprefix("torch.")


def compare_all(folder):
    """How far each case is from its reference, as a share of the largest answer."""
    torch.manual_seed(0)
    exact = dict([*embedding_cases(folder / "embedding"), *scoring_cases(folder / "scoring")])
    bare = {family: folder / "embedding" / family for family in ("bert", "electra", "llama")}
    save(folder / "chat", "llama", template="{{ messages }}")
    saved = {
        "bert": transformers.BertConfig(dtype="float32"),
        "qwen": transformers.Qwen3Config(dtype="bfloat16"),
        "gemma": transformers.Gemma3TextConfig(dtype="float32"),
    }
    return {
        "float32": exact,
        "long pair": seconds_for_a_long_pair(folder / "scoring/bert"),
        "on GPUs": {
            n: [precision_on(gpu, c) for gpu in ((7, 5), (9, 0))] for n, c in saved.items()
        },
        "bfloat16": {f: embedding(bare[f], precision="bfloat16") for f in ("bert", "electra")},
        "refusals": {
            "untrained": refusal(bare["bert"], "text-classification"),
            "too long": refusal(folder / "embedding/roberta", "embedding", max_length=64),
            "many labels": refusal(folder / "scoring/bert-None", "reranking"),
            "chat": refusal(folder / "chat", "embedding"),
            "no token": refusal(bare["llama"], "embedding"),
        },
    }
