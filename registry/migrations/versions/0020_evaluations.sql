-- What the calls of a trial have been billed, including those that gave no valid answer.
ALTER TABLE rowmill.trials ADD COLUMN nanodollars bigint NOT NULL DEFAULT 0;

-- The scores of one version of a pipeline on one sample. They hold no keys and no row's values.
CREATE TABLE rowmill.evaluations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    -- NULL for a declaration that was not saved.
    generation integer,
    evaluated_at timestamptz NOT NULL DEFAULT now(),
    evaluated_by text NOT NULL,
    result json NOT NULL
);
CREATE INDEX evaluations_of_pipeline ON rowmill.evaluations (pipeline_id, id);
