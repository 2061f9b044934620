"""The parts of an embedding recipe: its model, and how texts are split. Their fields are stored."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

from registry.db.statements import as_json
from registry.plans.encoders import PinnedEncoder

LOCAL_PROVIDER = "local"


class EmbeddingModel(Struct, frozen=True):
    """All that decides a text's vector. Vectors can be compared only if their models are equal."""

    provider: str
    name: str
    # The length that the declaration asks for, if any.
    dimensions: int | None
    # Set for a local model.
    encoder: PinnedEncoder | None = None

    @property
    def digest(self) -> str:
        """Identifies the model, in the 32 hexadecimal digits of a uuid."""
        identity = [self.provider, self.name, self.dimensions, self.encoder and self.encoder.revision]
        return sha256(as_json(identity).encode()).hexdigest()[:32]

    @property
    def known_dimensions(self) -> int | None:
        """The length of its vectors, or None if only its first reply will tell."""
        return self.dimensions or (self.encoder.dimensions if self.encoder else None)

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}"


class Split(Struct, frozen=True):
    """The largest passage, and how much of it may repeat the end of the passage before."""

    unit: Literal["characters", "tokens"]
    size: int
    overlap: int
