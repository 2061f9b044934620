ALTER TYPE rowmill.backfill_kind ADD VALUE 'lookup_edit';

-- A pipeline can have three backfills at once: a first load or a requested backfill, a reconciliation, and a lookup
-- edit. The index does not name the new value, which cannot be used in the transaction that adds it.
DROP INDEX rowmill.backfills_one_at_a_time;
CREATE UNIQUE INDEX backfills_one_at_a_time
    ON rowmill.backfills (pipeline_id, (kind = 'reconcile'), (kind = 'first_load' OR kind = 'requested'))
    WHERE finished_at IS NULL;

-- The keys of changed looked-up rows whose referring rows a backfill has yet to mark.
CREATE TABLE rowmill.lookup_edits (
    pipeline_id integer NOT NULL,
    -- Whether the key belongs to the backfill's current pass.
    is_started boolean NOT NULL DEFAULT false,
    digest uuid NOT NULL,
    via smallint NOT NULL,
    image jsonb NOT NULL,
    PRIMARY KEY (pipeline_id, is_started, digest)
);
