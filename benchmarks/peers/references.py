"""What plain torch and transformers answer on the GPU, one input at a time. JSON in, JSON out."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LINE = Path(__file__).parents[2] / "model_repository/linear_regression_model/1/model.pt"


def sentiment(texts):
    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT).cuda()
    ids = (torch.tensor([tokenizer.encode(text, truncation=True)]).cuda() for text in texts)
    return [model(each).logits.softmax(-1)[0].tolist() for each in ids]


def logprobs(name, dtype, answers):
    """Of the tokens that the server chose, each after those before it."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).cuda()
    found = []
    for answer in answers:
        ids = torch.tensor(tokenizer.encode(answer["prompt"]) + answer["tokens"]).cuda()
        count = len(answer["tokens"])
        steps = model(ids[None, :-1], logits_to_keep=count).logits[0].float().log_softmax(-1)
        found += steps.gather(1, ids[-count:, None])[:, 0].tolist()
    return found


@torch.inference_mode()
def main(asked):
    found = {
        "line": torch.jit.load(LINE, "cuda")(torch.tensor([[4.0]]).cuda()).item(),
        "sentiment": sentiment(asked["sentiment"]),
    }
    for name, answers in asked["language"].items():
        found[name] = {dtype: logprobs(name, dtype, answers) for dtype in ("float32", "bfloat16")}
    json.dump(found, sys.stdout)


main(json.load(sys.stdin))
