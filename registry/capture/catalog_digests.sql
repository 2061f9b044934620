-- name: digests
-- The pipelines whose digests differ from the stored ones. It reads only the catalog and locks no table, so a running
-- migration cannot block it.
-- The contract digest covers what a plan is compiled from, including a served model's newest approved version.
-- The storage digest covers what can change rows without
-- firing a trigger: a table rewrite, a partition that comes or goes, a disabled trigger, or a change to a function, a
-- type or another of the plan's dependencies. xmin reveals a change that was made and undone between two checks.
WITH RECURSIVE watched AS MATERIALIZED (
    SELECT id, contract_digest, storage_digest, hold_reason IS NOT NULL AS is_held, watched, generation,
           provider = 'predict' AS serves_a_model, place, to_regclass(tables.name) AS root
    FROM rowmill.pipelines, unnest(target || inputs || child_tables) WITH ORDINALITY AS tables (name, place)
    WHERE started_at IS NOT NULL AND {which}
), roots AS (
    SELECT DISTINCT root FROM watched
), tree AS (
    SELECT root, root::oid AS table_id FROM roots
    UNION ALL
    SELECT tree.root, i.inhrelid FROM tree JOIN pg_inherits i ON i.inhparent = tree.table_id
), digests AS MATERIALIZED (
    SELECT files.root, files.storage, files.table_ids, files.newest_table_id, concat(
        (SELECT concat(c.relkind, c.relowner, pg_has_role(c.relowner, 'USAGE'), c.relacl, row_security_active(c.oid))
         FROM pg_class c WHERE c.oid = files.root),
        (SELECT string_agg(concat_ws(' ', attname, attnum, atttypid, atttypmod, attnotnull, attcollation), ','
                           ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = files.root AND attnum > 0 AND NOT attisdropped),
        (SELECT string_agg(concat(indkey, indisunique, indisvalid), ',' ORDER BY indexrelid)
         FROM pg_index WHERE indrelid = files.root)
    ) AS contract
    FROM (
        SELECT root, array_agg(table_id) AS table_ids, max(table_id) AS newest_table_id, string_agg(concat_ws(' ',
            table_id,
            (SELECT relfilenode FROM pg_class WHERE oid = table_id),
            (SELECT min(xmin::text) FROM pg_inherits WHERE inhrelid = table_id)
        ), ',' ORDER BY table_id) AS storage
        FROM tree WHERE table_id <> ALL({left_out}) GROUP BY root
    ) files
), needed AS MATERIALIZED (
    SELECT * FROM rowmill.dependencies WHERE pipeline_id IN (SELECT id FROM watched)
), versions AS MATERIALIZED (
    SELECT d.*, {dependency_version} AS version FROM (SELECT DISTINCT kind, schema, name FROM needed) d
), dependency_versions AS MATERIALIZED (
    SELECT pipeline_id AS id, 1 AS place, string_agg(version, ';' ORDER BY kind, schema, name) AS versions
    FROM needed JOIN versions USING (kind, schema, name) GROUP BY 1
), models AS MATERIALIZED (
    SELECT v.pipeline_id AS id, 1 AS place, (
        SELECT max(version) FROM rowmill.artifacts WHERE name = split_part(v.served_model, '@', 1) AND approved_at IS NOT NULL
    ) AS approved
    FROM watched w JOIN rowmill.versions v ON v.pipeline_id = w.id AND v.generation = w.generation
    WHERE w.serves_a_model AND w.place = 1
), current AS (
    SELECT w.id, w.contract_digest, w.storage_digest, max(d.newest_table_id)::bigint AS newest_table_id,
           md5(string_agg(concat(d.contract, models.approved, CASE WHEN w.is_held THEN ({application_objects}) END, (
               SELECT string_agg(concat(f.xmin, {function_can_write}), ',' ORDER BY g.tgname)
               FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid
               WHERE g.tgrelid = w.root AND starts_with(g.tgname, 'rowmill_' || w.id || '_')
           )), '/' ORDER BY w.place)) AS contract,
           md5(string_agg(concat(d.storage, m.versions, (
               SELECT string_agg(concat(g.oid, g.tgenabled, g.xmin), ',' ORDER BY g.oid) FROM pg_trigger g
               WHERE g.tgrelid = ANY(d.table_ids) AND starts_with(g.tgname, 'rowmill_' || w.id || '_')
           ), (
               SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute
               WHERE attrelid = w.root AND attname = ANY(w.watched::name[]) AND w.place > 1
           )), '/' ORDER BY w.place)) AS storage
    FROM watched w LEFT JOIN digests d USING (root) LEFT JOIN dependency_versions m USING (id, place)
    LEFT JOIN models USING (id, place)
    GROUP BY 1, 2, 3
)
SELECT id, contract, storage, newest_table_id FROM current
WHERE (contract, storage) IS DISTINCT FROM (contract_digest, storage_digest);

-- name: unused_partitions
-- The partitions that are newer than any table of the last check, and have never held a row. A table's file shrinks only
-- if it is vacuumed, which sets `reltuples`, or truncated, which replaces the file unless the same transaction made it.
WITH RECURSIVE tree AS (
    SELECT to_regclass(tables.name)::oid AS table_id, NULL::xid AS attached_by
    FROM rowmill.pipelines, unnest(target || inputs || child_tables) AS tables (name) WHERE id = %(id)s
    UNION ALL
    SELECT i.inhrelid, i.xmin FROM tree JOIN pg_inherits i ON i.inhparent = tree.table_id
), newer AS MATERIALIZED (
    SELECT c.oid, attached_by FROM tree JOIN pg_class c ON c.oid = table_id
    WHERE c.relispartition AND c.oid::bigint > (SELECT newest_table_id FROM rowmill.pipelines WHERE id = %(id)s)
      AND (c.relkind = 'p' OR c.relkind = 'r' AND c.relfilenode = c.oid AND c.reltuples < 0)
)
SELECT oid::bigint FROM newer
WHERE pg_relation_size(oid) = 0 AND attached_by <> ALL(ARRAY(SELECT xmin FROM rowmill.changes WHERE pipeline_id = %(id)s));

-- name: dependency_version
-- Changes whenever the dependency `d` does. Objects with an OID below 16384 came with PostgreSQL.
CASE d.kind
WHEN 'function' THEN (
    SELECT string_agg(concat(oid, ' ', xmin), ',' ORDER BY oid) FROM pg_proc WHERE proname = d.name AND oid::bigint >= 16384
) WHEN 'operator' THEN (
    SELECT string_agg(concat(oid, ' ', xmin), ',' ORDER BY oid) FROM pg_operator WHERE oprname = d.name AND oid::bigint >= 16384
) WHEN 'type' THEN (
    SELECT concat_ws(' ', t.oid, t.xmin,
        (SELECT string_agg(xmin::text, ',' ORDER BY oid) FROM pg_enum WHERE enumtypid = t.oid),
        (SELECT string_agg(xmin::text, ',' ORDER BY oid) FROM pg_constraint WHERE contypid = t.oid),
        (SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = t.typrelid))
    FROM pg_type t WHERE typname = d.name AND typnamespace = to_regnamespace(quote_ident(d.schema))
) WHEN 'collation' THEN (
    SELECT string_agg(concat(oid, ' ', xmin), ',' ORDER BY oid) FROM pg_collation
    WHERE collname = d.name AND collnamespace = to_regnamespace(quote_ident(d.schema))
) WHEN 'view' THEN (
    SELECT string_agg(concat(r.oid, ' ', r.xmin), ',') FROM pg_class c JOIN pg_rewrite r ON r.ev_class = c.oid AND r.ev_type = '1'
    WHERE c.relname = d.name AND c.relnamespace = to_regnamespace(quote_ident(d.schema))
) WHEN 'text_search' THEN (
    SELECT concat(count(*), ' ', sum(m.xmin::text::bigint)) FROM pg_ts_config c JOIN pg_ts_config_map m ON m.mapcfg = c.oid
    WHERE c.cfgname = d.name AND c.cfgnamespace = to_regnamespace(quote_ident(d.schema))
) END;

-- name: application_objects
-- A plan that does not compile cannot say what it needs, so a held pipeline is tried again when any function,
-- operator or view changes. PostgreSQL computes this once for all held pipelines, and not at all if there is none.
SELECT concat(count(*), ' ', sum(xmin::text::bigint)) FROM (
    SELECT xmin FROM pg_proc WHERE oid >= 16384 AND pronamespace <> 'rowmill'::regnamespace
    UNION ALL SELECT xmin FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_rewrite WHERE oid >= 16384
) objects;
