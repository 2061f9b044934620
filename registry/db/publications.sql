-- name: publications
SELECT pubname::text AS name, quote_ident(pubname) AS identifier, puballtables AS has_all_tables, pubviaroot AS via_root,
       ARRAY(SELECT pnnspid::regnamespace::text FROM pg_publication_namespace WHERE pnpubid = p.oid ORDER BY 1) AS schemas,
       concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
                 CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END) AS actions
FROM pg_publication p ORDER BY pubname;

-- name: has_table
-- Whether the publication `p` has the table `c`: itself, as a partition of another, or through one of its partitions.
-- The view pg_publication_tables would list, and in later versions lock, every table of every publication.
c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND (p.puballtables OR EXISTS (
    SELECT FROM pg_class related
    WHERE related.oid IN (
        SELECT c.oid UNION SELECT relid FROM pg_partition_ancestors(c.oid)
        UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid
    ) AND (EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = related.relnamespace)
        OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = related.oid))
));

-- name: columns
-- Generated columns are not replicated, and a column list keeps new columns out.
WITH watched AS MATERIALIZED (
    SELECT oid, relname, relnamespace, relkind, relpersistence FROM pg_class
    WHERE CASE WHEN %(table)s::text IS NULL THEN relnamespace = to_regnamespace('rowmill')
               ELSE oid = to_regclass(%(table)s::text) END
)
SELECT p.pubname::text AS publication, c.relnamespace::regnamespace::text AS schema,
       c.relnamespace::regnamespace::text || '.' || quote_ident(c.relname) AS table,
       quote_ident(a.attname) AS name, format_type(a.atttypid, a.atttypmod) AS type,
       EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND a.attnum = ANY(indkey)) AS is_key
FROM pg_publication p, watched c JOIN pg_attribute a ON a.attrelid = c.oid
WHERE p.pubname = ANY(%(names)s::name[]) AND {has_table} AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
  AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid AND a.attnum <> ALL(prattrs))
ORDER BY 1, 3, a.attnum;

-- name: tables_to_name
-- A partition comes with its parent. Objects of the system have OIDs below 16384.
SELECT name FROM pg_class c, concat(c.relnamespace::regnamespace, '.', quote_ident(c.relname)) AS name
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384 AND name <> %(new)s
  AND c.relnamespace::regnamespace::text NOT IN ('rowmill', 'information_schema')
  AND c.relnamespace::regnamespace::text = coalesce(%(schema)s, c.relnamespace::regnamespace::text)
  AND NOT EXISTS (
      SELECT FROM pg_inherits i JOIN pg_class parent ON parent.oid = i.inhparent
      WHERE i.inhrelid = c.oid AND c.relispartition AND (%(schema)s::text IS NULL OR parent.relnamespace = c.relnamespace)
  )
  AND NOT EXISTS (
      SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = %(name)s AND r.prrelid = c.oid
  )
ORDER BY 1;

-- name: named_tables_of_rowmill
SELECT 'rowmill.' || quote_ident(c.relname) FROM pg_publication p
JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = r.prrelid
WHERE p.pubname = %(name)s AND c.relnamespace = to_regnamespace('rowmill') ORDER BY 1;

-- name: having
SELECT p.pubname::text AS publication, c.relnamespace::regnamespace::text AS schema, c.oid::regclass::text AS table,
       (p.pubupdate OR p.pubdelete) AND c.relkind = 'r' AND c.relreplident <> 'f' AND NOT EXISTS (
           SELECT FROM pg_index WHERE indrelid = c.oid
             AND CASE c.relreplident WHEN 'd' THEN indisprimary AND indimmediate WHEN 'i' THEN indisreplident END
       ) AS lacks_replica_identity
FROM pg_publication p, unnest(%(tables)s::text[]) AS wanted JOIN pg_class c ON c.oid = to_regclass(wanted)
WHERE {has_table} ORDER BY 1, 3;

-- name: idle_slots
SELECT slot_name::text FROM pg_replication_slots
WHERE database = current_database() AND plugin = 'pgoutput' AND NOT active ORDER BY 1;
