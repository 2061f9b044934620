"""Finding the pipelines that are in trouble, and saying why in words that may leave the database.

`health` decides whether a pipeline is in trouble. Its reason may quote a row, so this module words some causes anew.
To add a kind of trouble, add a function to `_FINDERS`, and a condition to the statement `suspects`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.deployment import stalls
from registry.deployment.stalls import Stall
from registry.notifications.episodes import DISABLED, Observation, runtime_page
from registry.notifications.events import Trouble
from registry.operations import health
from registry.operations.health import HealthState
from registry.operations.runtime_status import fleet_trouble
from registry.runs import runs
from registry.runs.runs import FailedRun
from registry.settings.model import Settings
from registry.state import access, pipelines, processes
from registry.state.pipelines import PauseCause, Pipeline

sql = Statements(__file__)

NOT_SENT = "its error may quote a row, so it is not sent"

_PAUSE_FIXES: dict[PauseCause, str] = {
    "outage": "Check the provider's status. Rowmill keeps trying, and goes on by itself once the provider answers.",
    "setup": "Fix what the cause names, such as the key or the model's name. Rowmill then goes on by itself.",
    "reasoning": "Raise max_tokens or lower reasoning in the declaration, and apply it.",
    "dead_letters": "Read the dead letters, fix the prompt or the rows, and requeue them.",
    "statement": "The console and `rowmill status` show the whole error. Fix the row or the SQL, and it goes on.",
}


class _Suspect(Struct, frozen=True):
    id: int
    name: str
    notify: list[str] | None
    safe_error: str | None
    may_be_in_trouble: bool
    is_stopped: bool
    is_restored: bool


@dataclass(frozen=True)
class _Facts:
    """What is known of one enabled pipeline."""

    tx: Transaction
    settings: Settings
    pipeline: Pipeline
    state: HealthState
    # The state's reason, which may quote a row unless the pipeline is held, over budget or not running.
    reason: str | None
    stall: Stall | None
    safe_error: str | None
    failed_run: FailedRun | None
    has_stood_down: bool

    def trouble(self, kind: str, summary: str, cause: str | None, fix: str, grace_seconds: float = 0) -> Trouble:
        return Trouble(kind, summary, cause or "unknown", fix, runtime_page(self.pipeline.name), grace_seconds)


def _held(facts: _Facts) -> Trouble | None:
    if facts.state != "held":
        return None
    fix = "Undo what the cause names, or apply a declaration that fits. It then goes on by itself."
    return facts.trouble("held", "is held", facts.reason, fix)


def _paused(facts: _Facts) -> Trouble | None:
    cause = facts.pipeline.pause_cause
    if facts.state != "paused" or cause is None:
        return None
    reason = f"its SQL fails: {facts.safe_error or NOT_SENT}" if cause == "statement" else facts.reason
    return facts.trouble("paused", "is paused", reason, _PAUSE_FIXES[cause])


def _stalled(facts: _Facts) -> Trouble | None:
    if facts.state != "stalled" or facts.stall is None:
        return None
    fix = "Run `rowmill doctor`, which shows the last error, and read the workers' logs."
    return facts.trouble("stalled", "is stalled", facts.stall.symptom, fix)


def _over_budget(facts: _Facts) -> Trouble | None:
    if facts.state != "over_budget":
        return None
    fix = "Wait until then, or raise the budget. No row is lost meanwhile."
    return facts.trouble("over_budget", "is over budget", facts.reason, fix)


def _failed_run(facts: _Facts) -> Trouble | None:
    if (run := facts.failed_run) is None:
        return None
    fix = "The run's page and `rowmill runs show` have the whole error. Fix its cause, and run it again."
    return Trouble("run_failed", "has failed a run", run.safe_error or NOT_SENT, fix, f"/runs/{run.id}")


def _not_running(facts: _Facts) -> Trouble | None:
    """A restart of the fleet looks the same at first, so this trouble must last for a while."""
    if facts.state != "not_running":
        return None
    fix = "Run `rowmill doctor`. No change is lost meanwhile."
    return facts.trouble("not_running", "is not running", facts.reason, fix, facts.settings.stall_seconds)


def _fallback(facts: _Facts) -> Trouble | None:
    pipeline = facts.pipeline
    if not (pipeline.answering_fallback and pipeline.pause_cause):
        return None
    summary = f"is answered by its fallback {pipeline.answering_fallback}"
    return facts.trouble("fallback", summary, pipeline.pause_reason, _PAUSE_FIXES[pipeline.pause_cause])


def _stood_down(facts: _Facts) -> Trouble | None:
    if not facts.has_stood_down:
        return None
    fix = "A new student is trained by itself. Until one is certified each row costs a call, so check the budget."
    return facts.trouble("stood_down", "has stood its student down", health.STOOD_DOWN, fix)


# The first trouble that is found is the one that is reported.
_FINDERS: list[Callable[[_Facts], Trouble | None]] = [
    _held,
    _paused,
    _stalled,
    _over_budget,
    _failed_run,
    _not_running,
    _fallback,
    _stood_down,
]


def is_anybody_told(tx: Transaction, settings: Settings) -> bool:
    """Whether any pipeline has recipients, or still has an episode from when it had some."""
    return bool(settings.notify or tx.value(sql("is_anybody_told")))


def observe(tx: Transaction, settings: Settings, also: Collection[int]) -> list[Observation]:
    """Examine the pipelines that show any sign of trouble, and those in `also`. Others are not even decoded."""
    fleet_processes, unseen_failures = processes.processes(tx), runs.take_unseen_failures(tx)
    suspects = tx.all(
        _Suspect,
        sql("suspects"),
        also=list(also),
        failed=list(unseen_failures),
        is_fleet_down=fleet_trouble(fleet_processes) is not None,
        environments=[process.environment for process in fleet_processes if process.alive and process.role == "worker"],
        everybody=bool(settings.notify),
        token_prefix=access.TOKEN_ACTOR,
    )
    if not suspects:
        return []
    ids = [suspect.id for suspect in suspects if suspect.may_be_in_trouble]
    by_id = {pipeline.id: pipeline for pipeline in pipelines.select(tx, sql("pipelines"), ids=ids)}
    assessments, stalled = health.assess(tx, settings, list(by_id.values())), stalls.current(tx)
    failing = [id_ for id_, assessment in assessments.items() if assessment.failures.has_failed_run]
    failed_runs = unseen_failures | runs.latest_failed(tx, failing)
    stood_down = health.stood_down_among(tx, list(by_id.values()))

    def trouble_of(suspect: _Suspect) -> Trouble | None:
        if suspect.id not in assessments:
            return None
        found = assessments[suspect.id].health
        facts = _Facts(
            tx,
            settings,
            by_id[suspect.id],
            found.state,
            found.reason,
            stalled.get(suspect.id),
            suspect.safe_error,
            failed_runs.get(suspect.id),
            suspect.id in stood_down,
        )
        return next(filter(None, (find(facts) for find in _FINDERS)), None)

    def recipients_of(suspect: _Suspect) -> list[str]:
        named = settings.notify if suspect.notify is None else suspect.notify
        return [] if suspect.is_restored else list(dict.fromkeys(named))

    return [
        Observation(each.id, each.name, recipients_of(each), trouble_of(each), DISABLED if each.is_stopped else None)
        for each in suspects
    ]
