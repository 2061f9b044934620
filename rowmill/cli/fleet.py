"""Commands that set the fleet up and run it."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from registry.db import schema
from registry.db.database import Database
from registry.errors import BadUsage, RowmillError
from registry.settings.loading import load_settings
from registry.settings.model import QUEUES
from registry.state import processes as process_records
from rowmill.cli.session import Json, Yes, actor, database, is_remote, open_gateway
from rowmill.cli.terminal import confirm, listing, report, say, tell

if TYPE_CHECKING:
    from registry.operations.doctor import Finding

app = typer.Typer()

Processes = Annotated[int | None, typer.Option(min=1, max=256, help="Worker processes; by default one for each core.")]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int | None, typer.Option(min=1, max=65535, help="For the console. By default 8080, if it is free.")]
MetricsPort = Annotated[int | None, typer.Option(min=1, max=65535, help="By default 9464, if it is free.")]


@app.command()
def demo(
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER/MODEL", help="A real model, not the simulator.")
    ] = None,
    exit_when_done: Annotated[bool, typer.Option("--exit-when-done", help="Stop once the targets are filled.")] = False,
    host: Host = "127.0.0.1",
    port: Port = None,
    metrics_port: MetricsPort = None,
) -> None:
    """Run an embedded stack with sample data, and watch pipelines at work."""
    from rowmill.demo.main import run

    run(model, host, port, metrics_port, exit_when_done=exit_when_done)


@app.command()
def up(
    processes: Processes = None,
    host: Host = "127.0.0.1",
    port: Port = None,
    metrics_port: MetricsPort = None,
) -> None:
    """Run the whole fleet on this machine, with embedded servers unless their URLs are set."""
    from rowmill.launch import local

    with local.servers() as servers, local.LocalFleet(servers, processes, host, port, metrics_port) as running:
        if running.start():
            say("Rowmill is up. Ctrl-C stops it.", *running.addresses())
            running.watch()


@app.command()
def worker(
    processes: Processes = None,
    queues: Annotated[
        str | None, typer.Option(metavar="default,training", help="The queues to take work from; by default all.")
    ] = None,
) -> None:
    """Run workers: they call models, write targets and train."""
    from rowmill.launch import roles

    if queues is not None:
        if not set(queues.replace(" ", "").split(",")) <= set(QUEUES):
            raise BadUsage(f"--queues should be {' or '.join(QUEUES)}, or both with a comma between them")
        # Celery loads the settings again, and so does each further process.
        os.environ["ROWMILL_QUEUES"] = queues
    roles.work(load_settings(), processes)


@app.command()
def beat() -> None:
    """Run a beat: it finds work and hands it out. Several may run."""
    from rowmill.launch import roles

    roles.beat(load_settings())


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the API and the console.")] = 8080,
    metrics_port: Annotated[int, typer.Option(min=1, max=65535, help="For /metrics.")] = 9464,
) -> None:
    """Serve the API, the console, metrics and health checks."""
    from rowmill.launch import server

    server.serve(load_settings(), host, port, metrics_port)


@app.command()
def mcp() -> None:
    """Serve an assistant over standard input and output, with the role of ROWMILL_TOKEN."""
    from rowmill.mcp import server

    server.serve()


@app.command()
def migrate(json: Json = False) -> None:
    """Create the schema rowmill, or upgrade it."""
    from registry.operations import migrating

    with Database(load_settings()) as db:
        changed, advice = migrating.migrate(db), migrating.make_roles(db)
    if advice:
        tell(advice)
    line = f"The schema is {'now' if changed else 'already'} at {schema.SCHEMA_VERSION}."
    report({"version": schema.SCHEMA_VERSION, "changed": changed}, json, lambda _: say(line))


@app.command()
def doctor(
    call: Annotated[
        bool, typer.Option("--call", help="Also make one small paid call to each pipeline's models.")
    ] = False,
    json: Json = False,
) -> None:
    """Check the servers, the fleet and every pipeline, and name each fix."""
    from registry.operations.doctor import examine

    if is_remote():
        with open_gateway() as gateway:
            findings = gateway.query(examine)
    else:
        with Database(load_settings()) as db:
            findings = examine(db)
    if call:
        findings += _call_models()
    rows = [(finding.level, finding.subject, finding.message) for finding in findings]
    report(findings, json, lambda _: listing(["", "subject", "finding"], rows, ""))
    if any(finding.level == "error" for finding in findings):
        raise typer.Exit(1)


def _call_models() -> "list[Finding]":
    from registry.operations.doctor import Finding
    from registry.operations.model_checks import call_models

    try:
        with open_gateway() as gateway:
            return list(gateway.command(call_models))
    except RowmillError as error:
        return [Finding("models", "error", str(error))]


@app.command()
def health(
    role: Annotated[process_records.ProcessRole, typer.Argument(help="Whose health.")] = "worker", json: Json = False
) -> None:
    """Succeed if this host's workers, or its beat, make progress. For liveness probes."""
    with database() as db:
        with db.transaction() as tx:
            process_records.require_writable(tx)
            local_processes = process_records.on_this_host(tx, role)
        if not local_processes:
            raise RowmillError(f"no {role} on this host has sent a heartbeat lately{_redis_error_suffix(db)}")
    if troubles := [f"{role} {process.pid}: {process.trouble}" for process in local_processes if process.trouble]:
        raise RowmillError("\n".join(troubles))
    report(local_processes, json, lambda _: say(*(f"{role} {process.pid}: healthy" for process in local_processes)))


def _redis_error_suffix(db: Database) -> str:
    """Return the error from Redis, if any, since a worker sends no heartbeat until it can use Redis."""
    from registry.broker import celery_config

    try:
        celery_config.require_usable(db)
    except RowmillError as error:
        return f"; {error}"
    return ""


@app.command()
def uninstall(
    leave_batches: Annotated[
        bool, typer.Option("--leave-batches", help="Do not cancel the batches that are at providers.")
    ] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Remove the triggers and the schema rowmill, and cancel open batches. Targets stay."""
    from registry.operations import removal
    from workers.batches.uninstalling import end_batches

    with Database(load_settings()) as db:
        confirm("Remove every pipeline, stored answer and audit entry? Targets stay.", yes)
        notes: list[str] = []
        names = removal.uninstall(
            db, actor(), None if leave_batches else lambda batches: notes.extend(end_batches(db.settings, batches))
        )
    lines = ["The triggers and the schema rowmill are gone. Targets stay.", *(f"Note: {note}." for note in notes)]
    report({"deleted": names} | ({"notes": notes} if notes else {}), json, lambda _: say("\n".join(lines)))


@app.command()
def url() -> None:
    """Print the database's URL, for psql and for applications that use the embedded one."""
    say(load_settings().url("database"))
