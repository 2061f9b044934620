"""What distillation takes and returns. Everything here can be stored with msgspec, and needs no library of `ml`."""

from msgspec import Struct

from registry.plans.encoders import PinnedEncoder

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2:quantized"
# The most distinct texts that a load chooses from. The other rows of a larger table go through the threshold.
MAX_POOL_TEXTS = 20_000
# With fewer distinct texts, the sample and the training would leave the student almost nothing to answer.
MIN_POOL_TEXTS = 300
# The student reads only this much of a text.
MAX_TEXT_CHARACTERS = 2_000

# One value for each output, each from that output's `values`.
Answer = tuple[str, ...]
# A student's files by name, as an artifact holds them.
StudentFiles = dict[str, bytes]


class Output(Struct, frozen=True):
    name: str
    # Every value that the model may answer, as text. Booleans and NULL need a spelling here too.
    values: list[str]


class Task(Struct, frozen=True):
    outputs: list[Output]
    tolerance: float
    # None for a student that reads only words.
    encoder: PinnedEncoder | None = None
    seed: int = 0
    threads: int = 1
    # Whether a round takes hours, as with a provider's batch API. A load then takes fewer and larger rounds.
    has_slow_rounds: bool = False


class Example(Struct, frozen=True):
    """A text with the model's answer, or with a person's correction."""

    text: str
    answer: Answer


class PoolRow(Struct, frozen=True):
    """One distinct text of a load. It keeps its position in every round."""

    text: str
    # The rows that have this text. It becomes 0 when they are deleted or changed, and the text may then be empty.
    copies: int = 1
    answer: Answer | None = None
    # Whether the model was asked and no answer will come. The student does not answer such a row.
    has_failed: bool = False


class LoadState(Struct, frozen=True):
    """What a load remembers between rounds. It holds positions in the pool, and no text."""

    rounds: int
    # The chance that each row had of being drawn for the sample, and how many copies of each text were drawn.
    sample_rate: float
    sample: dict[int, int]
    # The texts that have left the student's share: those answered beforehand, and those chosen in a round.
    settled: list[int]
    answered_before: int = 0
    # Where in `settled` the last round starts, if the sample cut it short. The student does not learn from that round.
    whole_rounds_end: int | None = None
    # The student's answers: for each output, each text's value by number.
    answers: list[list[int]] | None = None
    # The round since which they have stayed the same, or 0 while each round replaces them.
    frozen_round: int = 0


class Certificate(Struct, frozen=True):
    """How a student may answer rows that it has not seen: those outside the pool, and live rows."""

    # The student answers a row whose confidence is at least this.
    threshold: float
    # With 95% confidence, at most this share of all such rows then differs. It is at most the tolerance.
    bound: float
    # The sample's rows, those of them that reach the threshold, and those of the latter that differ.
    sample_rows: int
    student_rows: int
    differing_rows: int
    training_rows: int


class Ask(Struct, frozen=True, tag=True):
    """Get the model's answers for these positions of the pool, and run the next round with `state`."""

    positions: list[int]
    state: LoadState


class Certified(Struct, frozen=True, tag=True):
    """A student that may serve."""

    student: StudentFiles
    # None if the student may answer only the rows in `answers`.
    certificate: Certificate | None
    # After a load, the answer and confidence of every unanswered text of the pool, by position. The guarantee is for
    # these very answers, so write them without asking the student again or applying the threshold.
    answers: dict[int, tuple[Answer, float]] = {}
    # With 95% confidence, at most this share of the pool's rows then differs.
    pool_bound: float = 0.0


class Uncertified(Struct, frozen=True, tag=True):
    """No student may serve, so every row goes to the model."""

    # A phrase that follows "no student is certified: ". It holds no text of a row.
    reason: str


Round = Ask | Certified | Uncertified


class Audit(Struct, frozen=True):
    """A live row that was drawn at random, whatever its confidence, with both answers."""

    confidence: float
    predicted: Answer
    answer: Answer


class Fine(Struct, frozen=True, tag=True):
    # How many of the first audits are good. The student's rows up to the last of them will not be redone.
    good_audits: int


class RaiseThreshold(Struct, frozen=True, tag=True):
    """Redo the student's rows after the good audits that are below the new threshold."""

    good_audits: int
    threshold: float


class StandDown(Struct, frozen=True, tag=True):
    """Redo all the student's rows after the good audits."""

    good_audits: int
    reason: str


Verdict = Fine | RaiseThreshold | StandDown


class Forecast(Struct, frozen=True):
    tolerance: float
    # The share of the table's rows that is expected to go to the model, with the sample and the training.
    sent_share: float
