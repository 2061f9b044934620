-- See registry/spend/raised_bounds.py.
CREATE TABLE rowmill.raised_bounds (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    revision bigint NOT NULL,
    model text NOT NULL,
    tier text NOT NULL,
    input_tokens bigint NOT NULL,
    PRIMARY KEY (pipeline_id, revision, model, tier, input_tokens)
);

-- The highest OID among the tables that `storage_digest` covers. Any partition with a higher one is new.
ALTER TABLE rowmill.pipelines ADD COLUMN newest_table_id bigint;
UPDATE rowmill.pipelines SET newest_table_id = (SELECT max(oid)::bigint FROM pg_class);
