"""What the subprocess of a local embedding model runs."""

import msgspec

from registry.errors import RowmillError
from registry.learning.encoders import Encoder
from registry.plans.encoders import PinnedEncoder
from registry.subprocesses.host import Refusal


class EncoderHandler:
    """Takes a JSON array of texts, and returns their vectors one after another."""

    def __init__(self, options: bytes) -> None:
        try:
            self._encoder = Encoder(msgspec.json.decode(options, type=PinnedEncoder))
        except RowmillError as error:
            raise Refusal(str(error)) from None

    def __call__(self, body: bytes) -> bytes:
        return self._encoder.encode(msgspec.json.decode(body, type=list[str])).astype("<f4").tobytes()
