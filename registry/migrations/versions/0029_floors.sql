-- The lowest id that a pipeline has in `changes`, and the lowest time that it has in `pending`, or less. The table is
-- empty unless those hold dead rows that cannot be removed. It has no foreign key, since they outlast their pipeline.
CREATE TABLE rowmill.floors (
    pipeline_id integer PRIMARY KEY,
    change_id bigint NOT NULL,
    not_before timestamptz NOT NULL
) WITH (vacuum_truncate = false);
