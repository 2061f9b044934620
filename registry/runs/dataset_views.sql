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
