-- name: stored
SELECT * FROM rowmill.histories WHERE pipeline_id = %(id)s;

-- name: store
INSERT INTO rowmill.histories
VALUES (%(id)s, %(recipe)s, %(catalog_versions)s, %(enum_labels)s, %(has_frozen_groups)s, %(tables)s::bigint[])
ON CONFLICT (pipeline_id) DO UPDATE SET
    catalog_versions = excluded.catalog_versions, enum_labels = excluded.enum_labels, tables = excluded.tables;

-- name: purge
DELETE FROM rowmill.{table} WHERE pipeline_id = %(id)s;

-- name: has_totals
SELECT EXISTS (SELECT FROM rowmill.kept_totals WHERE pipeline_id = %(id)s);

-- name: tables
-- The OIDs of the source and its partitions, and those of its detached partitions. After a restore the earlier OIDs mean nothing.
WITH attached AS (SELECT relid::oid::bigint AS id FROM pg_partition_tree(%(source)s::regclass))
SELECT ARRAY(SELECT id FROM attached), ARRAY(
    SELECT oid::bigint FROM pg_class
    WHERE oid = ANY(%(earlier)s::bigint[]::oid[]) AND %(source)s::regclass::oid::bigint = ANY(%(earlier)s::bigint[])
    EXCEPT SELECT id FROM attached
);

-- name: add_tables
UPDATE rowmill.histories SET tables = tables || %(tables)s::bigint[], catalog_versions = %(catalog_versions)s::jsonb || catalog_versions
WHERE pipeline_id = %(id)s;

-- name: settle_detached
UPDATE rowmill.kept SET row_key = NULL, key = 'null' WHERE pipeline_id = {id} AND row_key IS NOT NULL;

-- name: catalog_versions
-- The root table's triggers are identified by name, so that a trigger that was dropped and recreated counts as changed.
SELECT 'column ' || attname, xmin::text FROM pg_attribute
WHERE attrelid = %(source)s::regclass AND attname = ANY(%(columns)s::name[])
UNION ALL
SELECT concat('trigger ', tgname, ' ', nullif(tgrelid, %(source)s::regclass)), concat(oid, ' ', xmin) FROM pg_trigger
WHERE %(with_triggers)s AND starts_with(tgname, 'rowmill_' || %(id)s || '_')
  AND (tgrelid = %(source)s::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree(%(source)s::regclass)));

-- name: count_logged
-- Applies the log to `counted_rows`. Each image is decoded and encoded again, because it is in its writer's time zone.
INSERT INTO rowmill.counted_rows AS c
SELECT {id}, md5(image)::uuid, image::jsonb, sum(_net) FROM (
    SELECT ({image})::text COLLATE "C" AS image, _net FROM (
        SELECT _net, {columns} FROM (
            SELECT spelling::jsonb AS _image, sum(_sign) AS _net
            FROM rowmill.changes, LATERAL (VALUES (-1, before::text COLLATE "C"), (1, after::text COLLATE "C")) AS side (_sign, spelling)
            WHERE pipeline_id = {id} AND via IN (0, -1) AND spelling IS NOT NULL
            GROUP BY spelling HAVING sum(_sign) <> 0
        ) netted
    ) s
) logged
GROUP BY image
ON CONFLICT (pipeline_id, digest) DO UPDATE SET copies = c.copies + excluded.copies;

-- name: forget_uncounted
DELETE FROM rowmill.counted_rows WHERE pipeline_id = {id} AND copies = 0;

-- name: present
SELECT md5(image)::uuid AS digest, image::jsonb AS image, count(*) AS copies
FROM (SELECT image::text COLLATE "C" AS image FROM ({images}) images) texts GROUP BY texts.image;

-- name: present_once
-- As `present`, for images that are all different. OFFSET 0 keeps each image from being built twice.
SELECT md5(image::text)::uuid AS digest, image, 1::bigint AS copies FROM ({images} OFFSET 0) images;

-- name: count_present
-- Sorting costs less than inserting into the primary key at random places.
INSERT INTO rowmill.counted_rows SELECT {id}, * FROM ({present}) present ORDER BY digest;

-- name: keep
-- A deleted row gets its group's key in a later statement, so keeping it evaluates none of the rollup's expressions.
INSERT INTO rowmill.kept (pipeline_id, key, image, row_key) SELECT {id}, 'null', * FROM ({deleted}) deleted;

-- name: compare
-- Compares `counted_rows` with the source, keeps the rows that have gone, and returns how many have gone and come.
-- An image that has gone and an image that has come are one updated row if they have the same key.
-- The joins are full joins because the planner cannot turn those into nested loops.
WITH differences AS MATERIALIZED (
    SELECT digest, coalesce(p.image, c.image) AS image, coalesce(p.copies, 0) AS copies,
           coalesce(c.copies, 0) - coalesce(p.copies, 0) AS lost
    FROM ({present}) p FULL JOIN (SELECT * FROM rowmill.counted_rows WHERE pipeline_id = {id}) c USING (digest)
    WHERE p.copies IS DISTINCT FROM c.copies
), counted AS (
    INSERT INTO rowmill.counted_rows SELECT {id}, digest, image, copies FROM differences
    ON CONFLICT (pipeline_id, digest) DO UPDATE SET copies = excluded.copies
), by_row AS MATERIALIZED (
    SELECT {row_key} AS row_key, sum(lost)::bigint AS lost, array_agg(image) FILTER (WHERE lost > 0) AS images
    FROM differences GROUP BY 1
), returned AS (
    DELETE FROM rowmill.kept WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM (
            SELECT k.ctid, b.lost, row_number() OVER (PARTITION BY row_key) AS n
            FROM (SELECT ctid, row_key FROM rowmill.kept WHERE pipeline_id = {id} AND row_key IS NOT NULL) k
            FULL JOIN by_row b USING (row_key)
        ) numbered WHERE n <= -lost
    ))
), tally AS (
    SELECT coalesce(sum(greatest(lost, 0)), 0)::bigint AS gone, coalesce(sum(greatest(-lost, 0)), 0)::bigint AS come FROM by_row
), vanished AS MATERIALIZED (
    SELECT images[least(n, cardinality(images))] AS _image, CASE WHEN %(has_detached)s THEN row_key END AS _row_key
    FROM by_row, generate_series(1, lost) AS n
    WHERE NOT %(may_be_updates)s OR (SELECT come FROM tally) = 0
), kept AS ({keep})
SELECT gone, come FROM tally;

-- name: unassigned
SELECT id FROM rowmill.kept WHERE pipeline_id = {id} AND key = 'null';

-- name: kept_rows
(SELECT ctid AS _tid, {columns} FROM rowmill.kept WHERE pipeline_id = {id} AND {which});

-- name: set_group_keys
-- A row that the filter leaves out is not kept.
MERGE INTO rowmill.kept k USING (SELECT _tid, CASE WHEN {filter} THEN {key} END AS key FROM {rows} s) f ON k.ctid = f._tid
WHEN MATCHED AND f.key IS NULL AND k.key = 'null' THEN DELETE
WHEN MATCHED AND f.key <> k.key THEN UPDATE SET key = f.key;

-- name: add_totals
INSERT INTO rowmill.kept_totals AS k
SELECT {id}, md5({key}::text)::uuid, {key}, state FROM ({groups}) g
ON CONFLICT (pipeline_id, digest) DO UPDATE SET state = ARRAY[{sums}];

-- name: forget_rows
DELETE FROM rowmill.kept WHERE pipeline_id = {id} AND {which};

-- name: totals_in_target
-- What the target has counted beyond the rows that the source had when the target was last written.
SELECT * FROM (
    SELECT {keys}, ARRAY[{sums}] AS state FROM ({all_held}) t FULL JOIN ({deltas}) d ON {same_group}
    WHERE coalesce(t._generation IS NOT NULL, false) OFFSET 0
) beyond WHERE state[1] > 0;

-- name: logged_less_source
SELECT sign(copies)::integer AS _sign, {logged} FROM rowmill.counted_rows, generate_series(1, abs(copies))
WHERE pipeline_id = {id}
UNION ALL SELECT -1, {columns} FROM {source} s;

-- name: freeze
-- Marks each group that counts more rows than are known, by appending a checksum of the known rows to its `_state`.
UPDATE {target} t SET _state = ARRAY[t._state[1], {checksum}] FROM ({compared}) f
WHERE t.ctid = f.tid AND t.tableoid = f.table_id AND t._generation IS NOT NULL AND t._state[1] > coalesce(f.state[1], 0);

-- name: has_own_rows
SELECT EXISTS (SELECT FROM {target} WHERE _generation IS NOT NULL AND _recipe = {recipe});

-- name: erase_row
DELETE FROM rowmill.kept WHERE pipeline_id = %(id)s
  AND image ->> '_identity' = (SELECT ({identity})::text FROM (SELECT %(key)s::jsonb AS key) erased);

-- name: count_kept
SELECT count(*) FROM rowmill.kept WHERE pipeline_id = %(id)s AND (NOT %(only_unnamed)s OR image ->> '_identity' IS NULL);
