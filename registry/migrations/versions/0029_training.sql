-- See registry/spend/raised_bounds.py.
CREATE TABLE rowmill.raised_bounds (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    revision bigint NOT NULL,
    model text NOT NULL,
    tier text NOT NULL,
    input_tokens bigint NOT NULL,
    PRIMARY KEY (pipeline_id, revision, model, tier, input_tokens)
);
