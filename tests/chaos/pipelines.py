"""One source, the model pipelines over it, and what each target must hold."""

from decimal import Decimal

from registry.operations import control
from tests.chaos.forms import HISTORY_DAYS
from tests.harness import Pipe

# In every row's text, and so in no log.
SECRET = "confidential"
CHAT_SIZE = 5
ROWS_PER_CALL = 10
BATCHED = "batched"
# It keeps a child table, and writes an output back.
COPIED, CHILD_TABLE = "copied", "copied_items"

PRICE = {"input": 1, "output": 10}
# A budgeted model uses its whole cap, so that a call costs nearly what was reserved and little slack hides an excess.
OUTPUT_CAP = 4000
# Each has all three ceilings, and reaches the one that it is named after.
BUDGETED = {"budget_calls": "calls", "budget_tokens": "tokens", "budget_usd": "usd"}
_BUDGETED_RPM = 600

_SOURCE = f"""
CREATE TABLE messages (
    id bigint PRIMARY KEY,
    version int NOT NULL DEFAULT 0,
    body text GENERATED ALWAYS AS ('{SECRET} ' || id::text || ' ' || version::text) STORED,
    chat bigint,
    hidden boolean NOT NULL DEFAULT false,
    closes boolean NOT NULL DEFAULT false,
    views int NOT NULL DEFAULT 0,
    echo text,
    copy text,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX ON messages (chat)
"""

# Each chat is a room on a floor. So many messages are on one floor that an edit of it goes as a backfill.
FLOORS = 6
LOOKED_UP = "looked_up"
LOOKUPS = {
    "room": {"table": "rooms", "on": {"id": "chat"}},
    "floor": {"table": "floors", "on": {"id": "room.floor_id"}},
}
WITH_LOOKUPS = "messages m LEFT JOIN rooms r ON r.id = m.chat LEFT JOIN floors f ON f.id = r.floor_id"
_ROOMS = f"""
CREATE TABLE floors (id int PRIMARY KEY, edits int NOT NULL DEFAULT 0);
CREATE TABLE rooms (id bigint PRIMARY KEY, edits int NOT NULL DEFAULT 0, visits int NOT NULL DEFAULT 0, floor_id int);
CREATE INDEX ON rooms (floor_id);
INSERT INTO floors SELECT generate_series(0, {FLOORS - 1});
INSERT INTO rooms (id, floor_id) SELECT DISTINCT chat, mod(chat, {FLOORS}) FROM messages;
ANALYZE floors, rooms
"""

# A comparison at the end cannot see a wrong value that a later write replaced.
_WITNESS = """
CREATE TABLE wrong_writes (target text, id bigint, was text, became text);
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (split_part(NEW.echo, ' ', 2) = NEW.id::text AND NEW.digest = md5(NEW.echo)) IS NOT TRUE
       OR split_part(NEW.echo, ' ', 3)::int < split_part(OLD.echo, ' ', 3)::int THEN
        INSERT INTO public.wrong_writes VALUES (TG_TABLE_NAME, NEW.id, OLD.echo, NEW.echo);
    END IF;
    RETURN NULL;
END $$
"""

_OUTPUTS = [{"column": "echo"}, {"column": "digest"}]
_ITEM = [{"column": "echo"}, {"column": "rank", "type": "integer", "min": 1, "max": 99}]


def create(site, form):
    """The pipelines by name, enabled. Each one's model has its name."""
    site.sql(_SOURCE)
    site.sql(_WITNESS)
    site.sql(
        f"INSERT INTO messages (id, chat, hidden, created_at)"
        f" SELECT id, id / {CHAT_SIZE}, id % 13 = 0, now() - interval '{HISTORY_DAYS} days' * (1 - id / {form.rows}.0)"
        f" FROM generate_series(0, {form.rows - 1}) id; ANALYZE messages"
    )
    site.sql(_ROOMS)
    pipes = {}
    for name, fields in _declarations(form).items():
        pipe = pipes[name] = Pipe(site, name, columns=None, source="messages", budget="unlimited")
        pipe.edit(transform={"outputs": _OUTPUTS}).edit(**fields).apply(enable=False)
        control.enable(site.db, "chaos", name, batch=name == BATCHED)
        if not is_grouped(pipe):
            pipe.sql(
                "CREATE TRIGGER witness AFTER INSERT OR UPDATE ON {target} FOR EACH ROW EXECUTE FUNCTION witness()"
            )
    return pipes


def _declarations(form):
    declarations = {
        "filtered": {"filter": "NOT hidden"},
        "packed": {"advanced": {"rows_per_call": ROWS_PER_CALL}},
        "grouped": {
            "filter": "NOT hidden",
            "trigger": {"kind": "group", "group_by": "chat", "ready_when": {"idle": "2s", "signal": "closes"}},
            "transform": {"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}},
        },
        LOOKED_UP: {
            "filter": "id % 20 = 6",
            "lookups": LOOKUPS,
            "transform": {"prompt": "{{body}} {{room.edits}}/{{floor.id}}/{{floor.edits}}"},
        },
        COPIED: {
            "filter": "id % 20 = 8 AND NOT hidden",
            "write_back": ["echo"],
            "transform": {"outputs": [*_OUTPUTS, {"table": CHILD_TABLE, "outputs": _ITEM}]},
        },
        BATCHED: {"filter": "id % 10 = 4"},
        # Forced backfills buy answers again on purpose, so they keep to a pipeline of their own.
        "forced": {"filter": "id % 20 = 0", "advanced": {"rate_rpm": 6000}},
    }
    for remainder, (name, binding) in enumerate(BUDGETED.items(), 1):
        declarations[name] = {
            "filter": f"id % 20 = {remainder}",
            "transform": {"params": {"max_tokens": OUTPUT_CAP}},
            "budget": budget(form, binding) | {"backfill_share": 1},
            # So that the budget runs out among the faults, and not before the first.
            "advanced": {"rate_rpm": _BUDGETED_RPM},
        }
    return declarations


def budget(form, binding):
    def calls(unit):
        return form.budget_calls * (1 if unit == binding else 2)

    return {
        "calls": calls("calls"),
        "tokens": calls("tokens") * OUTPUT_CAP,
        "usd": float(dollars(0, calls("usd") * OUTPUT_CAP)),
    }


def dollars(input_tokens, output_tokens):
    return Decimal(input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1_000_000


def spent_budget(pipe):
    """Why it is over budget, if it is. Its status may only say that the breaker is open."""
    statement = (
        "SELECT CASE WHEN over_budget_until > now() THEN budget_reason END FROM rowmill.pipelines WHERE name = %s"
    )
    return pipe.value(statement, pipe.name)


def is_grouped(pipe):
    return pipe.declaration["trigger"]["kind"] == "group"


def recomputed(pipe):
    """By grain, the text that the model must have been asked about."""
    eligible = pipe.declaration.get("filter", "true")
    if pipe.name == LOOKED_UP:
        text = "concat(body, ' ', r.edits, '/', f.id, '/', f.edits)"
        return dict(pipe.sql(f"SELECT m.id, {text} FROM {WITH_LOOKUPS} WHERE m.{eligible}"))
    if not is_grouped(pipe):
        return dict(pipe.sql(f"SELECT id, body FROM messages WHERE {eligible}"))
    members = """'[' || string_agg('{"body":"' || body || '"}', ',' ORDER BY created_at, id) || ']'"""
    return dict(pipe.sql(f"SELECT chat, {members} FROM messages WHERE {eligible} AND chat IS NOT NULL GROUP BY chat"))


def written(pipe):
    """By grain, the text that the answer is about, or None if its two outputs disagree."""
    grain = "chat" if is_grouped(pipe) else "id"
    return dict(pipe.sql(f"SELECT {grain}, CASE WHEN digest = md5(echo) THEN echo END FROM {{target}}"))
