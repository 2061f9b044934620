ALTER TYPE rowmill.lease_kind ADD VALUE 'distillation';
ALTER TYPE rowmill.force ADD VALUE 'student' BEFORE 'answers';
ALTER TABLE rowmill.artifacts DROP CONSTRAINT artifacts_kind_check,
    ADD CONSTRAINT artifacts_kind_check CHECK (kind IN ('model', 'preprocessing', 'evaluation', 'package', 'export', 'student'));

-- One row for each request that a pipeline has distilled. The rows of earlier requests are kept for a rollback.
CREATE TABLE rowmill.distillations (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    pipeline_id integer NOT NULL,
    -- A digest of the recipe and the encoder.
    question text NOT NULL,
    tolerance float8 NOT NULL,
    retired_at timestamptz,
    -- It rises whenever a decision that was made under the earlier state must not be stored any more.
    revision integer NOT NULL DEFAULT 0,
    -- The number of erasures so far. For the review that is under way: the hashes of the grains that have been erased
    -- since it began, and whether an erased row may have been part of any text.
    erasures integer NOT NULL DEFAULT 0,
    erased_rows bigint[] NOT NULL DEFAULT '{}',
    erased_in_any boolean NOT NULL DEFAULT false,

    -- When a training worker should next review it, whether rows have come since the last review began, and how many
    -- reviews have begun since one last succeeded.
    due_at timestamptz,
    has_news boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,

    -- The student that serves, the least confidence with which it answers, and the hashes of the grains that it has seen.
    student_id bigint REFERENCES rowmill.artifacts ON DELETE SET NULL,
    threshold float8,
    learned_rows bigint[],
    -- Why no student serves.
    reason text,
    stood_down_at timestamptz,

    -- These three are ids of examples: the last before this student, before the latest drift, and at the latest training.
    audits_after bigint NOT NULL DEFAULT 0,
    drifted_after bigint NOT NULL DEFAULT 0,
    tried_through bigint,
    -- The answers that the latest training knew, and when it was.
    tried_rows bigint NOT NULL DEFAULT 0,
    tried_at timestamptz,
    -- Whether the target's earlier answers have been taken as examples.
    is_seeded boolean NOT NULL DEFAULT false,

    -- The student's latest random rows, those that it was sure of, those of the latter that differed, and the bound on
    -- the share of all rows that differ.
    sample_rows integer NOT NULL DEFAULT 0,
    student_rows integer NOT NULL DEFAULT 0,
    differing_rows integer NOT NULL DEFAULT 0,
    bound float8,
    audits integer NOT NULL DEFAULT 0,
    -- What the model's answer to a row has cost on average.
    row_nanodollars bigint,

    -- The latest backfill for which rows were chosen. It marks no page while the rounds go on.
    backfill_id bigint,
    in_rounds boolean NOT NULL DEFAULT false,
    round_at timestamptz,
    load_state text,
    outside_rows bigint NOT NULL DEFAULT 0,
    -- A grain is in the pool if its rank in the draw is at most this. NULL if the pool has all of the backfill's rows.
    pool_limit bigint,
    vectors bytea,
    UNIQUE (pipeline_id, question)
);
ALTER TABLE rowmill.distillations ALTER vectors SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX distillations_one_current ON rowmill.distillations (pipeline_id) WHERE retired_at IS NULL;
CREATE INDEX distillations_due ON rowmill.distillations (due_at) WHERE retired_at IS NULL;

-- The distinct requests from which a backfill's rounds choose. A row that has been erased leaves only its position.
CREATE TABLE rowmill.pool_rows (
    distillation_id bigint NOT NULL REFERENCES rowmill.distillations ON DELETE CASCADE,
    position integer NOT NULL,
    grain text COLLATE "C",
    request_hash uuid,
    copies integer NOT NULL,
    is_asked boolean NOT NULL DEFAULT false,
    -- The student's answer, once it is certified.
    predicted text[],
    PRIMARY KEY (distillation_id, position)
);
CREATE INDEX pool_rows_by_request ON rowmill.pool_rows (request_hash);

-- The rows that were sent to the model. Their texts stay in the source, and their answers in `answers`.
CREATE TABLE rowmill.examples (
    id bigint GENERATED ALWAYS AS IDENTITY,
    distillation_id bigint NOT NULL REFERENCES rowmill.distillations ON DELETE CASCADE,
    grain text COLLATE "C" NOT NULL,
    request_hash uuid NOT NULL,
    noted_at timestamptz NOT NULL DEFAULT now(),
    -- It was drawn at random. If a student served, it is an audit, and has the student's answer.
    is_drawn boolean NOT NULL,
    predicted text[],
    confidence float8,
    PRIMARY KEY (distillation_id, id),
    UNIQUE (distillation_id, request_hash)
);

-- The rows that the student has answered since its last good audit, with an entry for each chunk and backfill.
CREATE TABLE rowmill.unaudited_rows (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    distillation_id bigint NOT NULL REFERENCES rowmill.distillations ON DELETE CASCADE,
    noted_at timestamptz NOT NULL DEFAULT now(),
    grains text[] COLLATE "C" NOT NULL,
    -- The backfill that wrote them, unless they were live, and whether drift has been found and they await their marks.
    backfill_id bigint,
    is_doubted boolean NOT NULL DEFAULT false
);
CREATE INDEX unaudited_rows_by_time ON rowmill.unaudited_rows (distillation_id, noted_at);
