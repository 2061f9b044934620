-- name: start
INSERT INTO rowmill.backfills
    (pipeline_id, kind, phase, force, first_day, last_day, stale_only, row_limit, by_batch, max_nanodollars, spent_before)
SELECT %(id)s, %(kind)s, %(phase)s, %(force)s, %(first_day)s, %(last_day)s, %(stale_only)s, %(row_limit)s, %(by_batch)s,
       %(max_nanodollars)s, coalesce(sum(nanodollars), 0)
FROM rowmill.spend WHERE day = current_date AND pipeline = %(name)s AND backfill
RETURNING *;

-- name: restart_reconcile
-- A first load that is under way starts again, paused or not. A second walk would pay for the rows that it holds back.
WITH restarted AS (
    UPDATE rowmill.backfills SET phase = 'target', position = NULL, total = NULL, marked = 0
    WHERE pipeline_id = %(id)s AND kind <> 'requested' AND finished_at IS NULL RETURNING id, kind
), unmet AS (
    UPDATE rowmill.groups SET walked_by = NULL
    WHERE pipeline_id = %(id)s AND walked_by = (SELECT id FROM restarted WHERE kind = 'first_load')
)
SELECT id FROM restarted;

-- name: needing_a_page
-- The pattern keeps one damaged plan from failing this statement for every pipeline.
SELECT b.id, b.pipeline_id FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id
WHERE p.id = ANY(%(ids)s::integer[]) AND b.finished_at IS NULL AND b.state = 'running'
AND (b.kind = 'requested' OR p.storage_digest IS NOT NULL)
AND b.phase <> 'marked' AND p.active AND (p.provider IS NOT NULL OR p.is_grouped)
AND NOT EXISTS (SELECT FROM rowmill.cursors WHERE pipeline_id = p.id AND compared_at IS NULL)
AND NOT EXISTS (SELECT FROM rowmill.batches WHERE backfill_id = b.id AND is_awaited) AND NOT EXISTS (
    SELECT FROM rowmill.pending WHERE backfill_id = b.id AND batch_id IS NULL
    OFFSET substring(p.plan #>> '{limits,rows_per_scan}' FROM '^[1-9][0-9]{0,8}$')::integer - 1
)
ORDER BY b.id;

-- name: fail
UPDATE rowmill.backfills SET state = 'failed', reason = %(reason)s, finished_at = now() WHERE id = %(id)s;

-- name: page
-- A page is a number of rows looked at, not of rows wanted, so a selective filter cannot make it slow.
WITH page AS MATERIALIZED (
    SELECT {grain} AS grain, {wanted} AS wanted, jsonb_build_array({position}) AS position, row_number() OVER () AS n
    FROM (SELECT * FROM {table} WHERE {within} ORDER BY {order} LIMIT %(rows)s) {alias}
), met AS (
    INSERT INTO rowmill.groups AS g (pipeline_id, grain, walked_by)
    SELECT DISTINCT %(id)s, grain, %(backfill_id)s::bigint FROM page WHERE wanted AND %(once_a_group)s ORDER BY grain
    ON CONFLICT (pipeline_id, grain) DO UPDATE SET walked_by = excluded.walked_by
    WHERE g.walked_by IS DISTINCT FROM excluded.walked_by
    RETURNING grain
), chosen AS MATERIALIZED (
    SELECT grain FROM page WHERE wanted AND NOT %(may_repeat)s
    UNION ALL (
        SELECT grain FROM page WHERE wanted AND %(may_repeat)s AND (NOT %(once_a_group)s OR grain IN (SELECT grain FROM met))
        GROUP BY grain ORDER BY min(n)
    )
    LIMIT %(left)s
), marked AS (
    INSERT INTO rowmill.pending AS p (pipeline_id, grain, live, backfill_id, force)
    SELECT %(id)s, grain, false, %(backfill_id)s, %(force)s::rowmill.force FROM chosen
    {merge_marks}
)
SELECT count(*), (SELECT count(*) FROM chosen), (SELECT position FROM page ORDER BY n DESC LIMIT 1) FROM page;

-- name: advance
UPDATE rowmill.backfills SET phase = %(phase)s, position = %(position)s, marked = marked + %(marked)s,
    total = CASE WHEN %(phase)s::rowmill.backfill_phase = 'marked' THEN marked + %(marked)s
                 ELSE coalesce(total, marked + %(estimate)s::bigint) END
WHERE id = %(id)s;

-- name: size
-- Of the table and its partitions, in bytes. A view has none.
SELECT coalesce(sum(pg_relation_size(relid)), pg_relation_size(%(table)s::regclass))::bigint
FROM pg_partition_tree(%(table)s::regclass);

-- name: finish
-- Done means written: a run ends when none of its marks is left.
UPDATE rowmill.backfills b SET state = 'done', finished_at = now()
WHERE id IN (
    SELECT id FROM rowmill.backfills WHERE finished_at IS NULL AND state = 'running' AND phase = 'marked'
    FOR NO KEY UPDATE SKIP LOCKED
)
AND NOT EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = b.pipeline_id AND backfill_id = b.id OFFSET 0)
AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = b.id OFFSET 0);
