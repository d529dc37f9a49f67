"""The kinds of input that are not lines of text. `opening.py` chooses among them all."""
