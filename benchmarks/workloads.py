"""Seeded inputs for the serving benchmarks."""

import random

_SUBJECTS = ["The film", "This phone", "Our room", "The service", "Her new album", "The soup"]
_VERDICTS = ["was wonderful", "is a mess", "felt cheap", "works well", "was dull", "is a delight"]
_TAILS = ["", "", " from start to finish", " for the price", ", to my surprise", " once again"]
_TOPICS = ["the sea", "a railway", "an old clock", "a small town", "winter", "a library"]
LONG = (20, 28)  # Sentences: about 190 tokens, and within what all-MiniLM-L6-v2 reads.
_OPENINGS = ["", "For my niece. ", "It was told to me long ago, and I have changed nothing. "]


def reviews(count: int = 1024, sentences: tuple[int, int] = (1, 4)) -> list[str]:
    """Texts whose number of sentences is in that range."""
    rng = random.Random(0)
    return [
        " ".join(
            f"{rng.choice(_SUBJECTS)} {rng.choice(_VERDICTS)}{rng.choice(_TAILS)}."
            for _ in range(rng.randint(*sentences))
        )
        for _ in range(count)
    ]


def searches() -> list[tuple[str, str]]:
    """A question and a passage of three to twelve sentences."""
    rng = random.Random(0)
    passages = reviews(sentences=(3, 12))
    return [(f"How was {rng.choice(_SUBJECTS).lower()}?", passage) for passage in passages]


def stories(count: int = 512) -> list[tuple[str, int]]:
    """Prompts, each with the number of tokens to generate."""
    rng = random.Random(0)
    return [
        (
            f"{rng.choice(_OPENINGS)}Here is a short story about {rng.choice(_TOPICS)}.",
            rng.randint(16, 96),
        )
        for _ in range(count)
    ]
