-- Every table has a primary key, because a FOR ALL TABLES publication refuses deletes from a table without one.
-- The busy tables have no foreign key to pipelines: checking it would lock one row for every write.

CREATE TABLE rowmill.installation (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid()
);
CREATE UNIQUE INDEX installation_is_single ON rowmill.installation ((true));
INSERT INTO rowmill.installation DEFAULT VALUES;

CREATE TYPE rowmill.role AS ENUM ('worker', 'beat');

CREATE TABLE rowmill.processes (
    id text PRIMARY KEY,
    role rowmill.role NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    environment text NOT NULL,
    schema_version text NOT NULL,
    trouble text,
    seen_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

---------------------------------------------------------------------------------------------------- the registry

CREATE TYPE rowmill.pause_cause AS ENUM ('outage', 'setup', 'dead_letters', 'statement');

CREATE TABLE rowmill.pipelines (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL UNIQUE,
    kind text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),

    working_generation integer NOT NULL,
    generation integer CHECK (generation <= working_generation),
    -- The deployed declaration, compiled against the catalog. Its revision tells processes to drop their copies.
    plan json,
    revision integer NOT NULL DEFAULT 0,
    -- A SQL pipeline or a job has this instead, and works in runs.
    workflow json CHECK (workflow IS NULL OR plan IS NULL),
    -- Tables are stored by quoted name, since a restore changes their OIDs.
    source text,
    target text UNIQUE CHECK ((target IS NULL) = (kind IN ('sql', 'job'))),
    -- The source and the enrichments that the plan reads, and the columns of theirs whose values reach the log.
    inputs text[] NOT NULL DEFAULT '{}',
    watched text[] NOT NULL DEFAULT '{}',
    -- NULL for a pipeline that calls no model. Its work is done by refreshes, and not in chunks.
    provider text,
    on_change boolean NOT NULL DEFAULT false,
    is_grouped boolean NOT NULL DEFAULT false,
    -- Rows written before this moment, or by an earlier generation, answered another question.
    question_since timestamptz,
    question_generation integer,

    enabled boolean NOT NULL DEFAULT false,
    disabled_by text,
    scanning boolean NOT NULL DEFAULT false,
    environment text,
    -- Set by the first enable or scan. From then on changes are captured, also while disabled.
    started_at timestamptz CHECK (started_at IS NULL OR generation IS NOT NULL),
    adopted boolean NOT NULL DEFAULT false,
    skips_history boolean NOT NULL DEFAULT false,

    -- Digests of the catalog. A new contract needs a new plan; new storage needs a walk. NULL forces either.
    contract_digest text,
    storage_digest text,
    hold_reason text,
    active boolean NOT NULL GENERATED ALWAYS AS ((enabled OR scanning) AND hold_reason IS NULL) STORED,

    next_firing_at timestamptz,
    fired_at timestamptz,
    scan_through bigint NOT NULL DEFAULT 0,
    backpressured boolean NOT NULL DEFAULT false,

    pause_cause rowmill.pause_cause,
    pause_reason text,
    paused_at timestamptz,
    probe_at timestamptz,
    probes integer NOT NULL DEFAULT 0,

    over_budget_until timestamptz,
    backfill_over_budget_until timestamptz,
    budget_reason text,

    CHECK (started_at IS NOT NULL OR NOT (enabled OR scanning)),
    CHECK (num_nulls(pause_cause, pause_reason, paused_at, probe_at) IN (0, 4))
);
CREATE INDEX pipelines_by_firing ON rowmill.pipelines (next_firing_at) WHERE enabled;
CREATE INDEX pipelines_by_provider ON rowmill.pipelines (provider) WHERE active;
CREATE INDEX pipelines_grouped ON rowmill.pipelines (id) WHERE is_grouped AND active;
CREATE INDEX pipelines_scanning ON rowmill.pipelines (id) WHERE scanning;
CREATE INDEX pipelines_backpressured ON rowmill.pipelines (id) WHERE backpressured;
CREATE INDEX pipelines_by_probe ON rowmill.pipelines (probe_at) WHERE probe_at IS NOT NULL;

CREATE TABLE rowmill.versions (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    generation integer NOT NULL,
    declaration json NOT NULL,
    saved_at timestamptz NOT NULL DEFAULT now(),
    saved_by text NOT NULL,
    deployed_at timestamptz,
    PRIMARY KEY (pipeline_id, generation)
);

CREATE TABLE rowmill.audit (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    -- NULL for what is done to tokens.
    pipeline text,
    action text NOT NULL,
    details jsonb NOT NULL
);
CREATE INDEX audit_by_pipeline ON rowmill.audit (pipeline, id);

CREATE TYPE rowmill.access AS ENUM ('viewer', 'operator', 'admin');

CREATE TABLE rowmill.tokens (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL,
    role rowmill.access NOT NULL,
    digest bytea NOT NULL UNIQUE,
    -- That of the sign-in link which `up` prints. No other is accepted in an address.
    is_link boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    last_used_at timestamptz,
    revoked_at timestamptz
);
CREATE UNIQUE INDEX tokens_by_name ON rowmill.tokens (name) WHERE revoked_at IS NULL;

CREATE TABLE rowmill.sessions (
    digest bytea PRIMARY KEY,
    token_id integer NOT NULL REFERENCES rowmill.tokens ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);

CREATE TABLE rowmill.firings (
    due_at timestamptz NOT NULL,
    pipeline_id integer NOT NULL,
    fired_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (due_at, pipeline_id)
);

------------------------------------------------------------------------------------------------------- the road

-- The watched columns of a row before and after a write. Both are NULL for a TRUNCATE.
-- Giving pages back to the system would lock this table, and with it the application's writes.
CREATE TABLE rowmill.changes (
    pipeline_id integer NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    -- 0 for the source, and from 1 for its enrichments.
    via smallint NOT NULL DEFAULT 0,
    before jsonb,
    after jsonb,
    logged_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (pipeline_id, id)
) WITH (vacuum_truncate = false);

-- A pipeline that reads by cursor: its position, and what it last saw of each row.
CREATE TABLE rowmill.cursors (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    position jsonb,
    candidate jsonb,
    candidate_at timestamptz,
    candidate_xid xid8,
    poll_at timestamptz DEFAULT now(),
    compare_at timestamptz NOT NULL DEFAULT now(),
    compared_at timestamptz
);

CREATE TABLE rowmill.seen (
    pipeline_id integer NOT NULL,
    row_key text COLLATE "C" NOT NULL,
    image jsonb NOT NULL,
    digest uuid NOT NULL,
    PRIMARY KEY (pipeline_id, row_key)
);

-- Deleted rows, for a rollup that keeps history and has a measure that running totals cannot give.
CREATE TABLE rowmill.kept (
    pipeline_id integer NOT NULL,
    key jsonb NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    image jsonb NOT NULL,
    PRIMARY KEY (pipeline_id, key, id)
);

CREATE TYPE rowmill.backfill_kind AS ENUM ('first_load', 'reconcile', 'requested');
CREATE TYPE rowmill.backfill_state AS ENUM ('running', 'paused', 'done', 'failed', 'cancelled');
CREATE TYPE rowmill.backfill_phase AS ENUM ('target', 'dead_letters', 'groups', 'source', 'marked');
CREATE TYPE rowmill.force AS ENUM ('none', 'inputs', 'answers');

CREATE TABLE rowmill.backfills (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    kind rowmill.backfill_kind NOT NULL,
    state rowmill.backfill_state NOT NULL DEFAULT 'running',
    reason text,
    first_day date,
    last_day date CHECK (last_day >= first_day),
    stale_only boolean NOT NULL DEFAULT false,
    row_limit bigint CHECK (row_limit > 0),
    force rowmill.force NOT NULL DEFAULT 'none',
    by_batch boolean NOT NULL DEFAULT false,
    -- The calls that it may have in batches at once. NULL until the provider has found that too many.
    batch_window integer CHECK (batch_window > 0),
    -- The most that it may spend, and what its pipeline's backfills had spent that day when it began.
    max_nanodollars bigint,
    spent_before bigint NOT NULL DEFAULT 0,
    phase rowmill.backfill_phase NOT NULL,
    position jsonb,
    total bigint,
    marked bigint NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    CHECK ((finished_at IS NULL) = (state IN ('running', 'paused')))
);
CREATE INDEX backfills_by_pipeline ON rowmill.backfills (pipeline_id, id);
-- A reconciling walk must not wait behind a backfill that an operator has paused.
CREATE UNIQUE INDEX backfills_one_at_a_time ON rowmill.backfills (pipeline_id, (kind = 'reconcile'))
    WHERE finished_at IS NULL;

CREATE TYPE rowmill.queue AS ENUM ('live', 'backfill', 'suspect');

-- Dirty grains that no chunk holds.
CREATE TABLE rowmill.pending (
    pipeline_id integer NOT NULL,
    grain text COLLATE "C" NOT NULL,
    marked_at timestamptz NOT NULL DEFAULT now(),
    not_before timestamptz NOT NULL DEFAULT clock_timestamp(),
    live boolean NOT NULL DEFAULT true,
    backfill_id bigint CHECK (live OR backfill_id IS NOT NULL),
    force rowmill.force NOT NULL DEFAULT 'none',
    attempts smallint NOT NULL DEFAULT 0,
    crashes smallint NOT NULL DEFAULT 0,
    answered boolean NOT NULL DEFAULT false,
    -- It is parked until this batch ends, with not_before at infinity, unless another mark wakes it.
    batch_id bigint,
    queue rowmill.queue NOT NULL GENERATED ALWAYS AS (
        CASE WHEN not_before = 'infinity' THEN 'backfill'::rowmill.queue
             WHEN crashes >= 2 THEN 'suspect'::rowmill.queue
             WHEN live THEN 'live'::rowmill.queue
             ELSE 'backfill'::rowmill.queue END
    ) STORED,
    PRIMARY KEY (grain, pipeline_id)
) WITH (vacuum_truncate = false);
CREATE INDEX pending_by_turn ON rowmill.pending (pipeline_id, queue, not_before);
CREATE INDEX pending_by_backfill ON rowmill.pending (backfill_id, batch_id) WHERE backfill_id IS NOT NULL;
CREATE INDEX pending_by_batch ON rowmill.pending (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX pending_awaiting_write ON rowmill.pending (pipeline_id, queue, not_before) WHERE answered;

CREATE TYPE rowmill.lease_kind AS ENUM ('chunk', 'refresh', 'batch', 'trial', 'run');

-- A lease without a holder is an offer. Taking it raises the token, which fences every later write.
CREATE TABLE rowmill.leases (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    token integer NOT NULL DEFAULT 0,
    kind rowmill.lease_kind NOT NULL DEFAULT 'chunk',
    -- A batch outlives its pipeline.
    pipeline_id integer REFERENCES rowmill.pipelines ON DELETE CASCADE CHECK ((pipeline_id IS NULL) = (kind = 'batch')),
    -- The pipeline, batch, trial or run that has only this lease.
    subject_id bigint CHECK ((subject_id IS NULL) = (kind = 'chunk')),
    holder text CHECK ((holder IS NULL) = (token = 0)),
    expires_at timestamptz NOT NULL,
    UNIQUE (id, token)
) WITH (vacuum_truncate = false);
CREATE UNIQUE INDEX leases_one_at_a_time ON rowmill.leases (kind, subject_id) WHERE subject_id IS NOT NULL;

-- Grains in flight. They leave pending, so a change that arrives meanwhile is simply a new entry there.
CREATE TABLE rowmill.claims (
    pipeline_id integer NOT NULL,
    grain text COLLATE "C" NOT NULL,
    lease_id bigint NOT NULL,
    marked_at timestamptz NOT NULL,
    not_before timestamptz NOT NULL,
    live boolean NOT NULL,
    backfill_id bigint,
    force rowmill.force NOT NULL,
    attempts smallint NOT NULL,
    crashes smallint NOT NULL,
    PRIMARY KEY (pipeline_id, grain)
) WITH (vacuum_truncate = false);

-- A dirty group has changes for which no evaluation has been queued. ready_at, idle_at and stale_at are the moments
-- at which its three conditions hold. A group that the ceiling turned back keeps its turn in ready_at too.
CREATE TABLE rowmill.groups (
    pipeline_id integer NOT NULL,
    grain text COLLATE "C" NOT NULL,
    dirty boolean NOT NULL DEFAULT false,
    last_activity_at timestamptz,
    ready_at timestamptz,
    idle_at timestamptz,
    stale_at timestamptz,
    capped_until timestamptz,
    due_at timestamptz GENERATED ALWAYS AS (
        CASE WHEN dirty AND least(ready_at, idle_at) IS NOT NULL THEN greatest(least(ready_at, idle_at, stale_at), capped_until)
             WHEN stale_at IS NOT NULL THEN greatest(stale_at, capped_until) END
    ) STORED,
    last_evaluated_at timestamptz,
    evaluated_on date,
    evaluations integer NOT NULL DEFAULT 0,
    -- What a run asked of a group that was not ready.
    force rowmill.force NOT NULL DEFAULT 'none',
    backfill_id bigint,
    -- A run meets a group once for each member, and marks it the first time.
    walked_by bigint,
    PRIMARY KEY (pipeline_id, grain)
);
CREATE INDEX groups_by_turn ON rowmill.groups (pipeline_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX groups_dirty ON rowmill.groups (pipeline_id) INCLUDE (due_at, capped_until) WHERE dirty;
CREATE INDEX groups_by_backfill ON rowmill.groups (backfill_id) WHERE backfill_id IS NOT NULL;

-- History that an operator chose not to pay for, with a digest of the columns that the pipeline reads.
CREATE TABLE rowmill.skipped (
    pipeline_id integer NOT NULL,
    grain text COLLATE "C" NOT NULL,
    digest uuid,
    PRIMARY KEY (pipeline_id, grain)
);

CREATE TYPE rowmill.stage AS ENUM ('members', 'request', 'call', 'validate', 'map', 'write');
-- A requeued or discarded letter is out of sight, but still tells that these inputs have been tried.
CREATE TYPE rowmill.letter_state AS ENUM ('dead', 'requeued', 'discarded');

CREATE TABLE rowmill.dead_letters (
    pipeline_id integer NOT NULL,
    grain text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    state rowmill.letter_state NOT NULL DEFAULT 'dead',
    stage rowmill.stage NOT NULL,
    backfill_id bigint,
    error text NOT NULL,
    raw_answer text,
    input_hash bytea,
    generation integer NOT NULL,
    attempts smallint NOT NULL,
    failed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline_id, grain)
);
CREATE INDEX dead_letters_in_order ON rowmill.dead_letters (pipeline_id, id) INCLUDE (stage, backfill_id)
    WHERE state = 'dead';

-------------------------------------------------------------------------------------------------------- money

CREATE TABLE rowmill.answers (
    request_hash uuid PRIMARY KEY,
    -- Who paid for it. Any pipeline may use it.
    pipeline text NOT NULL,
    answer text NOT NULL,
    answered_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX answers_by_age ON rowmill.answers (answered_at);

-- Requests that are being asked right now. Losing this table in a crash costs at most a repeated call.
CREATE UNLOGGED TABLE rowmill.questions (
    request_hash uuid PRIMARY KEY,
    lease_id bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX questions_by_lease ON rowmill.questions (lease_id);

-- Spend is kept by name, so deleting a pipeline and making it again does not renew its budget.
CREATE TABLE rowmill.spend (
    day date NOT NULL,
    pipeline text NOT NULL,
    provider text NOT NULL,
    model text NOT NULL,
    backfill boolean NOT NULL,
    calls bigint NOT NULL,
    failed_calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    nanodollars bigint NOT NULL,
    PRIMARY KEY (day, pipeline, provider, model, backfill)
);

-- The worst that the unsettled calls of a lease or a batch can cost. What a lease leaves behind counts as spent.
CREATE TABLE rowmill.reservations (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    lease_id bigint,
    batch_id bigint CHECK (num_nulls(lease_id, batch_id) = 1),
    day date NOT NULL,
    pipeline text NOT NULL,
    provider text NOT NULL,
    model text NOT NULL,
    backfill boolean NOT NULL,
    calls bigint NOT NULL CHECK (calls >= 0),
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    nanodollars bigint NOT NULL,
    last_receipt bigint NOT NULL DEFAULT 0
) WITH (vacuum_truncate = false);
CREATE UNIQUE INDEX reservations_by_batch ON rowmill.reservations (batch_id) WHERE batch_id IS NOT NULL;

-- What providers have billed for one question's requests. Estimates are scaled by it.
CREATE TABLE rowmill.yardsticks (
    question uuid PRIMARY KEY,
    calls bigint NOT NULL,
    rows bigint NOT NULL,
    bytes bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    measured_at timestamptz NOT NULL DEFAULT now()
);

-- filling ─▶ sending ─▶ out, and it is deleted from any of them. While it is sending, the provider may or may not have
-- it. It holds all that collecting it takes, because what is paid for must be collected after its pipeline has gone.
CREATE TYPE rowmill.batch_state AS ENUM ('filling', 'sending', 'out');

CREATE TABLE rowmill.batches (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    token text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 16),
    pipeline_id integer NOT NULL,
    pipeline text NOT NULL,
    backfill_id bigint NOT NULL,
    environment text NOT NULL,
    question json NOT NULL,
    question_since timestamptz NOT NULL,
    state rowmill.batch_state NOT NULL DEFAULT 'filling',
    calls integer NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0,
    parked bigint NOT NULL DEFAULT 0,
    is_full boolean NOT NULL DEFAULT false,
    -- Its run marks no more rows until it has ended.
    is_awaited boolean NOT NULL DEFAULT false,
    remote_id text CHECK ((remote_id IS NOT NULL) = (state = 'out')),
    opened_at timestamptz NOT NULL DEFAULT now(),
    sent_at timestamptz CHECK ((sent_at IS NULL) = (state = 'filling')),
    -- When the provider was first found not to have it.
    missed_at timestamptz,
    look_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX batches_by_look ON rowmill.batches (look_at);
CREATE INDEX batches_by_backfill ON rowmill.batches (backfill_id);

-- The requests in batches. Those of one pack share a call, whose first has the body and the worst cost.
-- One that came back without a valid answer has no batch, and tells the next chunk what happened.
CREATE TABLE rowmill.batched (
    request_hash uuid PRIMARY KEY,
    batch_id bigint,
    call uuid NOT NULL,
    position integer NOT NULL,
    body text,
    worst json,
    failures smallint NOT NULL,
    reply text,
    ending text,
    staged_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX batched_by_call ON rowmill.batched (batch_id, call);

-- A few rows that an operator tries a working version on.
CREATE TABLE rowmill.trials (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    environment text NOT NULL,
    plan json NOT NULL,
    error text,
    -- Whoever waits for it keeps moving this.
    expires_at timestamptz NOT NULL
);

CREATE TABLE rowmill.trial_rows (
    trial_id bigint NOT NULL REFERENCES rowmill.trials ON DELETE CASCADE,
    grain text COLLATE "C" NOT NULL,
    texts json NOT NULL,
    attempts smallint NOT NULL DEFAULT 0,
    not_before timestamptz DEFAULT now(),
    outputs json,
    was_stored boolean NOT NULL DEFAULT false,
    error text,
    PRIMARY KEY (trial_id, grain),
    CHECK (num_nonnulls(not_before, outputs, error) = 1)
);

------------------------------------------------------------------------------------------ SQL pipelines and jobs

-- The tables that they have made or adopted, with what they last wrote. By name, so that it outlives a delete.
CREATE TABLE rowmill.outputs (
    name text PRIMARY KEY,
    pipeline text NOT NULL,
    columns text[] NOT NULL DEFAULT '{}',
    key text[]
);

-- queued ─▶ running ─▶ succeeded, with_warnings, failed or cancelled. A queued run may be cancelled, and one that
-- would overlap is skipped from the start. A step goes the same way.
CREATE TYPE rowmill.run_state AS ENUM ('queued', 'running', 'succeeded', 'with_warnings', 'failed', 'skipped', 'cancelled');
CREATE TYPE rowmill.run_cause AS ENUM ('manual', 'deploy', 'schedule', 'change', 'after', 'job');

CREATE TABLE rowmill.runs (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    generation integer NOT NULL,
    state rowmill.run_state NOT NULL DEFAULT 'queued',
    cause rowmill.run_cause NOT NULL,
    started_by text NOT NULL,
    "values" jsonb NOT NULL,
    full_refresh boolean NOT NULL DEFAULT false,
    dry_run boolean NOT NULL DEFAULT false,
    -- The job's run that started it, and how many there are above it.
    parent_id bigint,
    depth smallint NOT NULL DEFAULT 0,
    message text,
    cancelled_by text,
    -- A worker that finds it held has taken it over from one that died.
    is_held boolean NOT NULL DEFAULT false,
    crashes smallint NOT NULL DEFAULT 0,
    retries smallint NOT NULL DEFAULT 0,
    -- The rows that each table got, set by the transaction that publishes them.
    published json,
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    wake_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz CHECK ((finished_at IS NULL) = (state IN ('queued', 'running')))
);
CREATE INDEX runs_by_pipeline ON rowmill.runs (pipeline_id, id);
CREATE INDEX runs_unfinished ON rowmill.runs (pipeline_id, state DESC, id) WHERE finished_at IS NULL;
CREATE UNIQUE INDEX runs_one_at_a_time ON rowmill.runs (pipeline_id) WHERE state = 'running';
-- A run that has yet to read its sources serves every trigger that comes before it does.
CREATE UNIQUE INDEX runs_coalesce ON rowmill.runs (pipeline_id, md5("values"::text))
    WHERE state = 'queued' AND cause IN ('deploy', 'change');

CREATE TABLE rowmill.steps (
    run_id bigint NOT NULL REFERENCES rowmill.runs ON DELETE CASCADE,
    name text NOT NULL,
    position integer NOT NULL,
    type text NOT NULL,
    needs text[] NOT NULL,
    state rowmill.run_state NOT NULL DEFAULT 'queued',
    message text,
    figures jsonb NOT NULL DEFAULT '{}',
    log text[] NOT NULL DEFAULT '{}',
    -- The rows that it hands on, what it needs to go on after a wait, and what it tells the next run if this succeeds.
    data jsonb,
    note jsonb,
    memory jsonb,
    started_at timestamptz,
    finished_at timestamptz,
    PRIMARY KEY (run_id, name)
);

CREATE TABLE rowmill.memories (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    step text NOT NULL,
    memory jsonb NOT NULL,
    PRIMARY KEY (pipeline_id, step)
);

-- Each stands for a table rowmill.data_<id>, which is dropped when no run and no memory needs it.
CREATE TABLE rowmill.datasets (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    run_id bigint NOT NULL
);

CREATE TABLE rowmill.dashboards (
    name text PRIMARY KEY,
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    panels json NOT NULL,
    refreshed_at timestamptz NOT NULL DEFAULT now()
);

----------------------------------------------------------------------------------------------- what has happened

CREATE TABLE rowmill.progress (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    last_write_at timestamptz,
    drained_at timestamptz,
    last_error text,
    last_error_at timestamptz,
    consecutive_failures integer NOT NULL DEFAULT 0,
    -- The breaker's sliding window: recent rows, and those of them that failed.
    recent_rows real NOT NULL DEFAULT 0,
    recent_failures real NOT NULL DEFAULT 0
);

CREATE TABLE rowmill.counters (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    name text NOT NULL,
    value double precision NOT NULL,
    PRIMARY KEY (pipeline_id, name)
);

-- Readings of busy pipelines, for the console's charts: the running totals, and their growth since the last reading.
CREATE TABLE rowmill.samples (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    at timestamptz NOT NULL,
    lag_seconds real NOT NULL,
    total_rows double precision NOT NULL,
    total_nanodollars double precision NOT NULL,
    rows real NOT NULL,
    nanodollars real NOT NULL,
    PRIMARY KEY (pipeline_id, at)
);
