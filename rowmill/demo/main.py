"""Running the demo, and showing its targets fill."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from registry.db.database import Database
from registry.errors import RowmillError, counted
from registry.kinds.drafts import read_drafts
from registry.learning.extra import require_distillation_libraries
from registry.operations import applying, searching, status
from registry.operations.status_fields import Status
from registry.operations.waiting import Barrier
from registry.providers.pricing import format_dollars
from registry.settings.loading import load_settings
from registry.settings.model import LOCAL_FOLDER, LOCAL_PROVIDERS
from rowmill.cli.progress import ProgressMeter
from rowmill.cli.terminal import printable, say, show, table
from rowmill.demo.desk import SupportDesk
from rowmill.launch import local
from rowmill.phrases import distillation_facts
from rowmill.testing import simulator

PIPELINES = Path(__file__).with_name("pipelines")
LOG = LOCAL_FOLDER / "demo.log"

_SIMULATED = """
[providers.simulator]
base_url = "{url}/v1"
max_concurrency = 64
prices.demo = {{input = 0.25, output = 2.0}}
prices.embeddings = {{input = 0.02, output = 0}}
"""
_DISTILLED = "ticket_team"
_SAMPLES = {
    "ticket_sentiment": (
        ["ticket", "sentiment", "category", "urgent", "text"],
        "SELECT id::text, sentiment, category, is_urgent, left(body, 60) FROM ticket_insights"
        " JOIN support_tickets USING (id) ORDER BY ticket_insights.id DESC LIMIT 5",
    ),
    _DISTILLED: (
        ["ticket", "team", "answered by", "text"],
        "SELECT id::text, team, coalesce(_answered_by, 'model'), left(body, 60) FROM ticket_teams"
        " JOIN support_tickets USING (id) ORDER BY ticket_teams.id DESC LIMIT 3",
    ),
    "chat_summary": (
        ["chat", "outcome", "summary"],
        "SELECT chat_id::text, outcome, left(summary, 80) FROM chat_summaries s ORDER BY s.chat_id DESC LIMIT 3",
    ),
    "sentiment_by_day": (
        ["day", "sentiment", "tickets", "urgent"],
        "SELECT day, sentiment, tickets, urgent FROM sentiment_by_day ORDER BY day DESC, sentiment LIMIT 3",
    ),
    "ticket_search": (
        ["ticket", "passage", "vector"],
        "SELECT id::text, left(passage, 60), cardinality(embedding::real[]) || ' numbers' FROM ticket_passages p"
        " ORDER BY p.id DESC LIMIT 2",
    ),
}
_SEARCHED = "charged twice"


class DemoSize(NamedTuple):
    tickets: int
    chats: int
    seconds_between_rows: float
    daily_calls: int


# A real model costs real money.
_FOR_THE_SIMULATOR, _FOR_A_REAL_MODEL = DemoSize(2000, 100, 0.5, 500_000), DemoSize(20, 3, 5, 300)


def run(model: str | None, host: str, port: int | None, metrics_port: int | None, *, exit_when_done: bool) -> None:
    size = _FOR_A_REAL_MODEL if model else _FOR_THE_SIMULATOR
    settings = load_settings(find_stack=False)
    if model:
        settings.provider(model.partition("/")[0])
        say(f"Using {model}, for at most {size.daily_calls} calls a day in each pipeline.")
    else:
        say("No --model was given, so a simulated provider answers, by keyword. Its calls cost nothing.")
    files = pipeline_files(is_simulated=not model)
    drafts = read_drafts(files, {"MODEL": model or "simulator/demo", "DAILY_CALLS": size.daily_calls})

    with ExitStack() as opened:
        servers = opened.enter_context(local.embedded_servers(settings, scratch_database="demo"))
        # The simulator makes the embeddings, whichever model answers.
        servers = _with_simulator(servers, opened.enter_context(simulator.running(latency_ms=150, sigma=0.5)))
        LOG.unlink(missing_ok=True)
        fleet = opened.enter_context(local.LocalFleet(servers, 2, host, port, metrics_port, log=LOG))
        desk = SupportDesk(fleet.db)
        desk.open(size.tickets, size.chats)
        if not fleet.start():
            return
        applying.apply(fleet.db, "demo", drafts, enable=True)
        say(f"{size.tickets:,} tickets and {size.chats:,} chats are loaded, and more keep arriving. Ctrl-C stops it.")
        command = local.own_command()
        say(
            "From this folder, try:",
            f"  status    {command} status",
            f"  search    {command} search ticket_search '{_SEARCHED}'",
        )
        say(*fleet.addresses(), "")
        _DemoDisplay(fleet, desk, size, [file.stem for file in files], exit_when_done).run_until_done()


def pipeline_files(*, is_simulated: bool) -> list[Path]:
    """Return the demo's declarations. If the distilled one must be left out, say how to see it."""
    files = sorted(PIPELINES.glob("*.yaml"))
    try:
        require_distillation_libraries()
    except RowmillError:
        say("To see distillation too, run pip install 'rowmill[ml]' and start the demo again.")
    else:
        if is_simulated:
            return files
        say("To see distillation too, which needs hundreds of answers, start the demo without --model.")
    return [file for file in files if file.stem != _DISTILLED]


def _with_simulator(servers: local.Servers, running: simulator.Simulator) -> local.Servers:
    LOCAL_PROVIDERS.write_text(_SIMULATED.format(url=running.url))
    return servers._replace(settings=servers.settings.replacing(providers=load_settings().providers))


class _DemoDisplay:
    def __init__(
        self, fleet: local.LocalFleet, desk: SupportDesk, size: DemoSize, names: list[str], exit_when_done: bool
    ) -> None:
        self._fleet, self._db, self._desk, self._size = fleet, fleet.db, desk, size
        self._meters = {name: ProgressMeter() for name in _SAMPLES}
        # In the order in which they feed each other.
        self._awaited = [name for name in _SAMPLES if name in names] if exit_when_done else None
        self._barrier: Barrier | None = None
        self._live = Live(console=Console(quiet=not sys.stdout.isatty()), auto_refresh=False, transient=True)
        self._row_due = self._draw_due = 0.0

    def run_until_done(self) -> None:
        with self._live:
            was_interrupted = self._fleet.watch(self._step)
        show(self._render(status.statuses(self._db)))
        if not was_interrupted:
            found = searching.search(self._db, "ticket_search", _SEARCHED, limit=3)
            say(f"The tickets nearest to '{_SEARCHED}':")
            show(
                table(
                    ["ticket", "distance", "text"], [(str(m.key), f"{m.distance:.2f}", m.passage[:80]) for m in found]
                )
            )
        say("Stopping." if was_interrupted else "Done: the targets are filled.")

    def _step(self) -> bool:
        now = time.monotonic()
        if now >= self._row_due:
            self._row_due = now + self._size.seconds_between_rows
            self._desk.add_next_rows()
        statuses = [pipeline for pipeline in status.statuses(self._db) if pipeline.name in _SAMPLES]
        if sys.stdout.isatty():
            self._live.update(self._render(statuses), refresh=True)
        elif now >= self._draw_due:
            self._draw_due = now + 3
            say(*map(self._headline, statuses))
        if self._awaited is None:
            return False
        self._barrier = self._barrier or Barrier.raised(self._db, self._awaited.pop(0))
        if self._barrier.is_passed(self._db):
            self._barrier = None
            return not self._awaited
        for pipeline in statuses:
            if pipeline.status in ("paused", "held", "stalled", "over_budget"):
                raise RowmillError(f"{pipeline.name} is {pipeline.status.replace('_', ' ')}: {pipeline.reason}")
        return False

    def _headline(self, pipeline: Status) -> str:
        progress = (
            self._meters[pipeline.name].read(pipeline)
            if pipeline.backfill
            else f"{counted(pipeline.progress.rows_written)} written"
        )
        spend = f"{counted(pipeline.spend_today.calls, 'call')}, {format_dollars(pipeline.spend_today.usd)}"
        spend = spend if pipeline.budgets else "no model"
        letters = f", {counted(pipeline.dead_letters, 'dead letter')}" if pipeline.dead_letters else ""
        if pipeline.distillation and pipeline.distillation.phase == "choosing":
            progress = "choosing which rows to pay for"
        return f"{pipeline.name}: {pipeline.status.replace('_', ' ')}; {progress}; {spend}{letters}"

    def _render(self, statuses: list[Status]) -> RenderableType:
        parts: list[RenderableType] = []
        for name, (headers, query) in _SAMPLES.items():
            if pipeline := next((pipeline for pipeline in statuses if pipeline.name == name), None):
                facts = distillation_facts(pipeline.distillation) if pipeline.distillation else []
                parts += [
                    Text(printable(self._headline(pipeline)), "bold green"),
                    *(Text(f"{label}: {text}") for label, text in facts),
                    table(headers, _rows(self._db, query)),
                    "",
                ]
        return Group(*parts)


def _rows(db: Database, query: str) -> list[tuple[object, ...]]:
    with db.transaction() as tx:
        return tx.tuples(query)
