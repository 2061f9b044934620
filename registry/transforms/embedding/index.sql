-- name: indexes
-- The approximate indexes on a column, or on an expression of it.
SELECT i.indexrelid::regclass::text AS name, i.indisvalid AS is_valid
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = %(target)s::regclass AND m.amname IN ('hnsw', 'ivfflat', 'diskann') AND i.indpred IS NULL AND EXISTS (
    SELECT FROM pg_depend d JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
    WHERE d.classid = 'pg_class'::regclass AND d.objid = i.indexrelid AND d.refobjid = i.indrelid AND a.attname = %(column)s
);

-- name: is_being_built
SELECT EXISTS (
    SELECT FROM pg_stat_progress_create_index WHERE datname = current_database() AND relid = %(target)s::regclass
);

-- name: is_in_the_way
-- VACUUM and ANALYZE wait in a mode that holds nobody else up.
SELECT EXISTS (
    SELECT FROM pg_locks WHERE relation = to_regclass(%(target)s) AND NOT granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
);
