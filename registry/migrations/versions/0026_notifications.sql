ALTER TABLE rowmill.pipelines
    -- The recipients that the deployed declaration names. NULL stands for those of the settings.
    ADD notify text[],
    -- Why its statement last failed, in words that quote no row.
    ADD safe_error text;

ALTER TABLE rowmill.runs
    -- The run's first failure, in words that quote no row.
    ADD safe_error text,
    -- Set when the run fails, until beat has seen that. A later run may succeed before beat looks.
    ADD is_unseen_failure boolean NOT NULL DEFAULT false;
CREATE INDEX runs_unseen_failures ON rowmill.runs (id) WHERE is_unseen_failure;

-- The address on which `rowmill serve` last began to listen.
CREATE TABLE rowmill.console (
    is_the_one boolean PRIMARY KEY DEFAULT true CHECK (is_the_one),
    url text NOT NULL
);

-- An episode outlives its pipeline, so that its end can be reported.
CREATE TABLE rowmill.episodes (
    pipeline_id integer PRIMARY KEY,
    installation_id uuid NOT NULL,
    name text NOT NULL,
    trouble jsonb NOT NULL,
    since timestamptz NOT NULL,
    well_since timestamptz,
    told_kinds text[] NOT NULL,
    told text[] NOT NULL,
    repeats integer NOT NULL
);

CREATE TABLE rowmill.notifications (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    message_id uuid NOT NULL DEFAULT gen_random_uuid(),
    installation_id uuid NOT NULL DEFAULT rowmill.installation_id(),
    recipient text NOT NULL,
    events jsonb NOT NULL,
    is_test boolean NOT NULL DEFAULT false,
    state text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'delivered', 'failed')),
    attempts integer NOT NULL DEFAULT 0,
    error text,
    created_at timestamptz NOT NULL DEFAULT now(),
    first_tried_at timestamptz,
    -- When the next attempt is due. During an attempt, when its claim runs out.
    send_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz CHECK ((finished_at IS NULL) = (state = 'waiting'))
);
CREATE UNIQUE INDEX notifications_collecting ON rowmill.notifications (installation_id, recipient)
    WHERE attempts = 0 AND NOT is_test;
CREATE INDEX notifications_waiting ON rowmill.notifications (recipient, id) WHERE state = 'waiting';
CREATE INDEX notifications_finished ON rowmill.notifications (recipient, finished_at);
