-- name: needing_a_page
-- The index of a backfill's marks has no order, so a pipeline with a floor counts them in the order of the claims.
SELECT b.id, b.pipeline_id FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id
WHERE p.id = ANY(%(ids)s::integer[]) AND b.finished_at IS NULL AND b.state = 'running'
AND (b.kind = 'requested' OR p.storage_digest IS NOT NULL) AND NOT {awaits_first_load}
AND b.phase <> 'marked' AND p.active AND (p.provider IS NOT NULL OR p.is_grouped)
AND (b.phase <> 'source' OR b.id NOT IN ({backfills_in_rounds}))
AND NOT EXISTS (SELECT FROM rowmill.cursors WHERE pipeline_id = p.id AND compared_at IS NULL)
AND NOT EXISTS (SELECT FROM rowmill.batches WHERE backfill_id = b.id AND is_awaited)
AND NOT coalesce((
    SELECT EXISTS (
        SELECT FROM (
            SELECT backfill_id, batch_id FROM rowmill.pending
            WHERE pipeline_id = p.id AND queue = 'backfill' AND not_before >= f.not_before ORDER BY not_before OFFSET 0
        ) above_floor WHERE backfill_id = b.id AND batch_id IS NULL OFFSET {page_rows} - 1
    ) FROM rowmill.floors f WHERE f.pipeline_id = p.id
), EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = b.id AND batch_id IS NULL OFFSET {page_rows} - 1))
ORDER BY b.id;

-- name: page_rows
-- The regular expression keeps one damaged plan from failing the statement for every pipeline.
substring(p.plan #>> '{limits,rows_per_scan}' FROM '^[1-9][0-9]{0,8}$')::integer;

-- name: page
-- A page's size counts the rows examined, not the rows wanted, so a selective filter cannot make a page slow.
WITH page AS MATERIALIZED (
    SELECT {grain} AS grain, {wanted} AS wanted, jsonb_build_array({position}) AS position, row_number() OVER () AS n
    FROM (SELECT * FROM {table} WHERE {within} ORDER BY {order} LIMIT %(rows)s) {alias}
), page_groups AS (
    SELECT DISTINCT grain FROM page WHERE wanted AND %(once_a_group)s
), new_groups AS (
    {note_backfilled_groups}
), chosen AS MATERIALIZED (
    SELECT grain FROM page WHERE wanted AND NOT %(may_repeat)s
    UNION ALL (
        SELECT grain FROM page WHERE wanted AND %(may_repeat)s AND (NOT %(once_a_group)s OR grain IN (SELECT grain FROM new_groups))
        GROUP BY grain ORDER BY min(n)
    )
    LIMIT %(left)s
), marked AS ({mark_backfill_page})
SELECT count(*), (SELECT count(*) FROM chosen), (SELECT position FROM page ORDER BY n DESC LIMIT 1) FROM page;

-- name: may_have_orphans
SELECT EXISTS (SELECT FROM {target})
    OR EXISTS (SELECT FROM rowmill.dead_letters WHERE pipeline_id = %(id)s)
    OR EXISTS (SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s);

-- name: size
-- The bytes of a table and its partitions. A view has none.
SELECT coalesce(sum(pg_relation_size(relid)), pg_relation_size(%(table)s::regclass))::bigint
FROM pg_partition_tree(%(table)s::regclass);
