-- See registry/spend/origins.py. It is NULL for the answers of earlier releases.
ALTER TABLE rowmill.answers ADD COLUMN origin bytea;

-- By the pipeline's name, as answers are, so that it outlives the pipeline.
CREATE TABLE rowmill.removed_rows (
    pipeline text NOT NULL,
    row_hash bytea NOT NULL,
    result_hash uuid,
    removed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, row_hash)
);

-- The answers that belong to no existing row, and since when.
CREATE TABLE rowmill.orphaned_answers (
    request_hash uuid PRIMARY KEY,
    since timestamptz NOT NULL
);

-- The last plan of a deleted pipeline, or of a draft that was tried. It tells where its answers and its target came from.
CREATE TABLE rowmill.former_plans (
    pipeline text NOT NULL,
    target text NOT NULL,
    plan json NOT NULL,
    has_written boolean NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, target)
);

-- The row that a request was made for. The result of an erased request is dropped when it arrives.
ALTER TABLE rowmill.batched
    ADD COLUMN pipeline text,
    ADD COLUMN grain text COLLATE "C",
    ADD COLUMN input_hash text,
    ADD COLUMN is_erased boolean NOT NULL DEFAULT false;
UPDATE rowmill.batched r SET pipeline = b.pipeline FROM rowmill.batches b WHERE b.id = r.batch_id;

-- When a scan last found that a row had left the group. Any group that waits now may have lost one.
ALTER TABLE rowmill.groups ADD COLUMN lost_member_at timestamptz;
UPDATE rowmill.groups SET lost_member_at = now() WHERE dirty;

-- Its message and its steps' logs have been erased.
ALTER TABLE rowmill.runs ADD COLUMN is_blanked boolean NOT NULL DEFAULT false;
