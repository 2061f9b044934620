-- name: pgvector
SELECT (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'), count(*) > 0,
       coalesce(bool_or(
           current_setting('is_superuser')::boolean
           OR v.trusted AND has_database_privilege(current_database(), 'CREATE')
              AND has_schema_privilege(current_schema(), 'CREATE')
       ), false)
FROM pg_available_extension_versions v WHERE name = 'vector';

-- name: add
ALTER TABLE {target} ADD COLUMN {column} {type}; {storage};

-- name: retype
ALTER TABLE {target} ALTER {column} TYPE {type}; {storage};

-- name: storage
ALTER TABLE {target} ALTER {column} SET STORAGE {storage_mode};

-- name: keep_column
WITH removed AS (
    SELECT t._passage_hash AS passage_hash, %(model)s::uuid AS model, {grain} AS grain, t.{column} AS vector FROM {target} t
)
{keep_removed};
