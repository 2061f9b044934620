-- Copies of the plan's fields, for queries across pipelines.
ALTER TABLE rowmill.pipelines
    ADD COLUMN child_tables text[] NOT NULL DEFAULT '{}',
    ADD COLUMN writes_back boolean NOT NULL DEFAULT false;

-- The columns of sources that started pipelines write back to. Each was empty, or has been adopted.
CREATE TABLE rowmill.written_columns (
    source text NOT NULL,
    name text NOT NULL,
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    PRIMARY KEY (source, name)
);

-- The rows whose outputs have yet to be copied to the source. A grain may be listed more than once.
CREATE TABLE rowmill.write_backs (
    pipeline_id integer NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    grain text COLLATE "C" NOT NULL,
    marked_at timestamptz NOT NULL DEFAULT now(),
    not_before timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline_id, id)
) WITH (vacuum_truncate = false);
CREATE INDEX write_backs_due ON rowmill.write_backs (pipeline_id, not_before, id);
