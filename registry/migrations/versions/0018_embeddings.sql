-- Vectors that are paid for and are in no target: not written yet, of a search's query, or of a removed passage.
CREATE TABLE rowmill.vectors (
    passage_hash uuid NOT NULL,
    -- The digest of the model.
    model uuid NOT NULL,
    pipeline text COLLATE "C" NOT NULL,
    -- The row that the passage came from, or NULL if that is not known.
    grain text COLLATE "C",
    kept_at timestamptz NOT NULL DEFAULT now(),
    vector real[] NOT NULL,
    PRIMARY KEY (passage_hash, model, pipeline)
);
-- Compressing random numbers gains nothing.
ALTER TABLE rowmill.vectors ALTER vector SET STORAGE EXTERNAL;
CREATE INDEX vectors_by_age ON rowmill.vectors (kept_at);

-- When a worker should next look after a target as a whole, for example to build its index.
CREATE TABLE rowmill.upkeep (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    due_at timestamptz NOT NULL,
    -- The target does not show the deployed plan's results until the upkeep is done, so `wait` waits for it.
    is_awaited boolean NOT NULL,
    -- Why it cannot go on until somebody acts.
    obstacle text
);
CREATE INDEX upkeep_by_time ON rowmill.upkeep (due_at);

ALTER TYPE rowmill.lease_kind ADD VALUE 'upkeep';
