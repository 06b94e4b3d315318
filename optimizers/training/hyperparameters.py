"""The settings of one training run. They are kept apart from `lora.py`, which needs the train extra to import."""

from typing import NamedTuple


class Lora(NamedTuple):
    epochs: int
    learning_rate: float
    seed: int
