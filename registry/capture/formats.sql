-- name: plain_types
-- The base types that each column is made of, below its domains, arrays, ranges and composite types.
WITH RECURSIVE parts (name, type_id, is_nested) AS (
    SELECT attname, atttypid, false FROM pg_attribute
    WHERE attrelid = %(table)s::regclass AND attname = ANY(%(columns)s::name[]) AND NOT attisdropped
    UNION
    SELECT parts.name, part.id, parts.is_nested OR t.typtype <> 'd'
    FROM parts JOIN pg_type t ON t.oid = parts.type_id, LATERAL (
        SELECT t.typbasetype WHERE t.typtype = 'd'
        UNION ALL SELECT t.typelem WHERE t.typtype = 'b' AND t.typcategory = 'A'
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
    ) AS part (id)
)
SELECT parts.name::text, t.typname::text, parts.is_nested
FROM parts JOIN pg_type t ON t.oid = parts.type_id WHERE t.typtype = 'b' AND t.typcategory <> 'A';
