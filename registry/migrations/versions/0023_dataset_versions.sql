-- A name outlives its versions, so that a number never means two different sets of rows.
CREATE TABLE rowmill.dataset_names (
    name text PRIMARY KEY,
    last_version integer NOT NULL DEFAULT 0
);

-- A version outlives its job and its run. Its rows are in data_table, one of the relations rowmill.data_<id>.
CREATE TABLE rowmill.dataset_versions (
    name text NOT NULL REFERENCES rowmill.dataset_names,
    version integer NOT NULL,
    data_table text NOT NULL,
    rows bigint NOT NULL,
    digest text NOT NULL,
    sources text[] NOT NULL,
    job text NOT NULL,
    run_id bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    is_pinned boolean NOT NULL DEFAULT false,
    PRIMARY KEY (name, version)
);

-- As rowmill.outputs, for the tables that SQL pipelines publish to connections.
CREATE TABLE rowmill.remote_outputs (
    connection text NOT NULL,
    name text NOT NULL,
    pipeline text NOT NULL,
    is_adopted boolean NOT NULL,
    columns text[] NOT NULL,
    PRIMARY KEY (connection, name)
);
