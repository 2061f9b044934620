-- A rollup that keeps history has a row here once its history is held apart from its target.
CREATE TABLE rowmill.histories (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    -- The digest of the rollup that the history belongs to.
    recipe bigint NOT NULL,
    -- The versions of the source's columns and triggers when it was last compared with counted_rows.
    catalog_versions jsonb NOT NULL,
    -- The label that each value of the enums that the rollup reads had in the stored images.
    enum_labels jsonb NOT NULL,
    -- Whether the target has groups whose deleted rows the first release counted, but did not copy.
    has_frozen_groups boolean NOT NULL,
    -- The OIDs of the source, its partitions, and those that it has had and that still exist.
    tables bigint[] NOT NULL
);

-- Set on the rows of a detached partition, which stop being history if they come back.
ALTER TABLE rowmill.kept ADD COLUMN row_key uuid;

-- The rows of such a rollup's source, as the log has described them. A row that is here and no longer in the source
-- went without being logged. `copies` is negative when the log has deleted a row whose insert it missed.
CREATE TABLE rowmill.counted_rows (
    pipeline_id integer NOT NULL,
    digest uuid NOT NULL,
    image jsonb NOT NULL,
    copies bigint NOT NULL,
    PRIMARY KEY (pipeline_id, digest)
);
CREATE INDEX counted_rows_gone ON rowmill.counted_rows (pipeline_id) WHERE copies = 0;

-- What the deleted rows of each group add to its running totals. The image holds the group's keys.
CREATE TABLE rowmill.kept_totals (
    pipeline_id integer NOT NULL,
    digest uuid NOT NULL,
    image jsonb NOT NULL,
    state numeric[] NOT NULL,
    PRIMARY KEY (pipeline_id, digest)
);

-- A target that may not carry triggers is checked instead.
CREATE TABLE rowmill.target_checks (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    -- NULL while no check is wanted.
    check_at timestamptz,
    checked_at timestamptz,
    -- The statistics ask for no check before this moment.
    rest_until timestamptz NOT NULL DEFAULT now(),
    -- The rows that PostgreSQL's statistics had counted as updated or deleted when the last check was asked for.
    changed_rows bigint
);
CREATE INDEX target_checks_due ON rowmill.target_checks (check_at) WHERE check_at IS NOT NULL;

-- Of such a target of a rollup, as Rowmill last left it. Only refreshes write here, so none conflicts with a request.
CREATE TABLE rowmill.target_checksums (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    checksum numeric NOT NULL
);

-- Each plan is compiled again, which puts triggers on its target.
UPDATE rowmill.pipelines SET contract_digest = NULL WHERE plan IS NOT NULL;

-- The first refresh takes the history out of the target. A cursor must have found every delete by then.
UPDATE rowmill.cursors SET poll_at = now(), compare_at = now()
WHERE pipeline_id IN (SELECT id FROM rowmill.pipelines WHERE plan -> 'recipe' ->> 'keeps_history' = 'true');
UPDATE rowmill.pipelines SET storage_digest = NULL WHERE plan -> 'recipe' ->> 'keeps_history' = 'true';
