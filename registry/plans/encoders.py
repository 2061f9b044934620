"""The record of a pretrained encoder, which makes every worker compute the same vectors."""

from typing import Literal

from msgspec import Struct

Pooling = Literal["mean", "cls", "max", "last", "mean_sqrt"]


class PinnedEncoder(Struct, frozen=True):
    """One version of an ONNX model that turns a text into a vector."""

    # A repository of the Hugging Face hub, or the absolute path of a folder.
    source: str
    # The repository's commit, or a digest of the folder's weights and tokenizer.
    revision: str
    # The path of the ONNX file within the source.
    weights: str
    dimensions: int
    # The longest text that the model was made for, with the tokenizer's special tokens.
    max_tokens: int
    pooling: Pooling
    normalizes: bool
    lowercases: bool

    @property
    def is_folder(self) -> bool:
        return self.source.startswith("/")
