"""Prints the type of our engine's matrix products on this computer."""

from models import precision

print(str(precision()).removeprefix("torch."))
