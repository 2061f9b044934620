-- name: register
INSERT INTO rowmill.datasets (run_id) VALUES (%(run)s) RETURNING id;

-- name: digest
SELECT md5(concat(
    (SELECT string_agg(concat_ws(' ', attname, atttypid), ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = '{table}'::regclass),
    count(*), '/', sum(hashtextextended(_row::text, 0))
)) FROM {table} _row;

-- name: drop
DROP {kind} IF EXISTS rowmill.data_{id};
DELETE FROM rowmill.dataset_rows WHERE dataset_id = {id};
DELETE FROM rowmill.datasets WHERE id = {id};

-- name: unused
-- A finished run may still pass rows to the run that started it.
WITH in_use AS (
    SELECT data ->> 'table' AS name FROM rowmill.steps WHERE run_id = ANY(ARRAY(
        SELECT id FROM rowmill.runs WHERE finished_at IS NULL
        UNION SELECT (note -> 'run')::bigint FROM rowmill.steps s JOIN rowmill.runs r ON r.id = s.run_id WHERE r.finished_at IS NULL
    ))
    UNION SELECT memory #>> '{data,table}' FROM rowmill.memories
    UNION SELECT memory #>> '{earlier,table}' FROM rowmill.memories
    UNION SELECT data_table FROM rowmill.dataset_versions
)
SELECT id, view_definition IS NOT NULL, pg_relation_size(to_regclass('rowmill.data_' || id)) > 0
FROM rowmill.datasets d WHERE NOT EXISTS (SELECT FROM in_use WHERE name = 'rowmill.data_' || d.id)
  AND NOT EXISTS (SELECT FROM rowmill.runs WHERE id = d.run_id AND finished_at IS NULL);

-- name: is_being_dumped
-- pg_dump lists the tables before it locks them, and fails if one is dropped in between.
SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_dump');

-- name: columns
SELECT quote_ident(attname),
       format_type(atttypid, atttypmod) || CASE WHEN attcollation <> 0 THEN ' COLLATE ' || attcollation::regcollation ELSE '' END,
       col_description(attrelid, attnum)
FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 ORDER BY attnum;

-- name: move_rows
INSERT INTO rowmill.dataset_rows SELECT {id}, row_number() OVER (), ARRAY[{texts}]::text[] FROM {table};
DROP TABLE {table};

-- name: create_view
-- OFFSET keeps a reader's conditions away from the rows of other datasets.
CREATE VIEW {table} AS SELECT {values}
FROM (SELECT texts FROM rowmill.dataset_rows WHERE dataset_id = {id} ORDER BY position OFFSET 0) stored;

-- name: note_definition
UPDATE rowmill.datasets SET view_definition = %(definition)s WHERE id = %(id)s;
