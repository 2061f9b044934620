-- name: attributes
SELECT attname::text AS name, format_type(atttypid, atttypmod) AS type, atttypmod AS modifier,
       (SELECT typnamespace::regnamespace::text FROM pg_type WHERE oid = atttypid AND typname = 'vector') AS pgvector_schema,
       attname ~ 'embedding$' AND EXISTS (SELECT FROM pg_type WHERE typname = 'halfvec') AS has_half_precision,
       CASE WHEN attname = '_passage_hash' THEN col_description(attrelid, attnum) END AS comment
FROM pg_attribute WHERE attrelid = to_regclass(%(target)s) AND attnum > 0 AND NOT attisdropped;
