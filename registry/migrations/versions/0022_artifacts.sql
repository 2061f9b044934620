-- A name holds versions of one kind. Its row outlives them, so that no version number is given twice.
CREATE TABLE rowmill.artifact_names (
    name text PRIMARY KEY,
    kind text NOT NULL,
    last_version integer NOT NULL
);

CREATE TABLE rowmill.artifacts (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL REFERENCES rowmill.artifact_names,
    version integer NOT NULL,
    kind text NOT NULL CHECK (kind IN ('model', 'preprocessing', 'evaluation', 'package', 'export')),
    -- The SHA-256 of its files' names and contents, and their bytes.
    digest text NOT NULL,
    size bigint NOT NULL,
    record json NOT NULL,
    -- The model that an evaluation or a package is of.
    model_id bigint REFERENCES rowmill.artifacts ON DELETE CASCADE,
    -- What made it. An artifact outlives both.
    pipeline text,
    run_id bigint,
    created_at timestamptz NOT NULL DEFAULT now(),
    approved_at timestamptz,
    approved_by text CHECK ((approved_by IS NULL) = (approved_at IS NULL)),
    UNIQUE (name, version)
);
CREATE INDEX artifacts_by_model ON rowmill.artifacts (model_id) WHERE model_id IS NOT NULL;

-- A file is stored in parts, so that no statement has to hold all of it.
CREATE TABLE rowmill.artifact_files (
    artifact_id bigint NOT NULL REFERENCES rowmill.artifacts ON DELETE CASCADE,
    path text NOT NULL,
    part integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (artifact_id, path, part)
);
ALTER TABLE rowmill.artifact_files ALTER data SET STORAGE EXTERNAL;

-- The model that a generation computes its rows with, as name@version.
ALTER TABLE rowmill.versions ADD served_model text;

ALTER TYPE rowmill.run_state ADD VALUE 'gated';
ALTER TYPE rowmill.lease_kind ADD VALUE 'training';
-- The queue of the workers that must take the run's next step.
ALTER TABLE rowmill.runs ADD queue text NOT NULL DEFAULT 'default' CHECK (queue IN ('default', 'training'));
ALTER TABLE rowmill.processes ADD queues text[] NOT NULL DEFAULT '{default}';
