"""Fit y = 1 + 2x plus noise, and save it as TorchScript for Triton. Needs `pip install torch`.

python examples/train_linear_regression.py model_repository/linear_regression_model/1/model.pt
"""

import argparse
import io
import zipfile
from pathlib import Path

import torch


def fit() -> torch.nn.Linear:
    torch.manual_seed(0)
    x = torch.rand(1000, 1) * 10 - 5
    y = 1 + 2 * x + 0.1 * torch.randn_like(x)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    return model.eval()


def save(model: torch.nn.Module, path: Path) -> None:
    """Write TorchScript without its debug records, which hold this computer's paths."""
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(model), buffer)
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(buffer) as full, zipfile.ZipFile(path, "w") as lean:
        for name in full.namelist():
            if not name.endswith(".debug_pkl"):
                lean.writestr(zipfile.ZipInfo(name), full.read(name))


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit and save linear_regression_model.")
    parser.add_argument("output", type=Path, help="the model.pt to write")
    output = parser.parse_args().output
    model = fit()
    save(model, output)
    print(f"Saved y = {model.bias.item():.3f} + {model.weight.item():.3f}x to {output}")


if __name__ == "__main__":
    main()
