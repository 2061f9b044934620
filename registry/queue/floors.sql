-- name: writers
SELECT virtualtransaction FROM pg_locks
WHERE relation = %(table)s::regclass AND mode = 'RowExclusiveLock'
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database());

-- name: next_change_id
SELECT {last_change_id} + 1;

-- name: update
-- A mark keeps its time when it moves to another queue, so a pipeline's queues share one floor. The floor of a pipeline
-- that is at rest is not raised, since each update leaves a dead row here too.
WITH busy AS (
    SELECT pipeline_id FROM rowmill.progress WHERE advanced_at > now() - interval '1 minute'
)
INSERT INTO rowmill.floors AS f
SELECT p.pipeline_id,
       least(coalesce(%(change_id)s::bigint, 0), (
           SELECT id FROM rowmill.changes WHERE pipeline_id = p.pipeline_id ORDER BY id LIMIT 1
       )),
       least(coalesce(%(not_before)s::timestamptz, 'epoch'), (
           SELECT min(first.not_before) FROM unnest(enum_range(NULL::rowmill.queue)) AS q (queue), LATERAL (
               SELECT not_before FROM rowmill.pending WHERE pipeline_id = p.pipeline_id AND queue = q.queue
               ORDER BY not_before LIMIT 1
           ) first
       ))
FROM (SELECT pipeline_id FROM busy UNION SELECT pipeline_id FROM rowmill.floors ORDER BY 1) p
ON CONFLICT (pipeline_id) DO UPDATE SET change_id = excluded.change_id, not_before = excluded.not_before
WHERE f.pipeline_id IN (SELECT pipeline_id FROM busy) OR excluded.change_id < f.change_id OR excluded.not_before < f.not_before;

-- name: clear
DELETE FROM rowmill.floors;

-- name: of_log
SELECT change_id FROM rowmill.floors WHERE pipeline_id = %(id)s;

-- name: mark_floor
-- The time from which to read the marks of the pipeline `p`.
coalesce((SELECT not_before FROM rowmill.floors WHERE pipeline_id = p.id), '-infinity');

-- name: gaps
-- The ranges of pipelines that have no floor, as the ids on either side of each range.
SELECT lag(pipeline_id, 1, 0) OVER (ORDER BY pipeline_id) AS after, pipeline_id AS before
FROM (SELECT pipeline_id FROM rowmill.floors UNION ALL SELECT 2147483647) bounds;

-- name: log_heads_above_floors
-- Replaces `log_heads`.
heads_in_gaps AS (
    SELECT after AS pipeline_id, NULL::bigint AS id, before FROM ({gaps}) gaps WHERE before - after > 1
    UNION ALL
    SELECT next.*, h.before FROM heads_in_gaps h, LATERAL (
        SELECT pipeline_id, id FROM rowmill.changes WHERE pipeline_id > h.pipeline_id AND pipeline_id < h.before
        ORDER BY pipeline_id, id LIMIT 1
    ) next
), heads AS (
    SELECT pipeline_id, id FROM heads_in_gaps WHERE id IS NOT NULL
    UNION ALL
    SELECT f.pipeline_id, head.id FROM rowmill.floors f, LATERAL (
        SELECT id FROM rowmill.changes WHERE pipeline_id = f.pipeline_id AND id >= f.change_id ORDER BY id LIMIT 1
    ) head
);

-- name: waiting_pipelines_above_floors
-- Replaces `waiting_pipelines`.
waiting_in_gaps AS (
    SELECT after AS id, false AS has_marks, before FROM ({gaps}) gaps WHERE before - after > 1
    UNION ALL
    SELECT next.pipeline_id, true, w.before FROM waiting_in_gaps w, LATERAL (
        SELECT pipeline_id FROM rowmill.pending WHERE pipeline_id > w.id AND pipeline_id < w.before
        ORDER BY pipeline_id LIMIT 1
    ) next
), waiting AS (
    SELECT id FROM waiting_in_gaps WHERE has_marks
    UNION ALL
    SELECT f.pipeline_id FROM rowmill.floors f WHERE {has_marks_above_floor}
);

-- name: has_marks_above_floor
-- Whether the pipeline of the floor `f` has a mark, with one index probe for each queue.
EXISTS (
    SELECT FROM unnest(enum_range(NULL::rowmill.queue)) AS q (queue), LATERAL (
        SELECT FROM rowmill.pending WHERE pipeline_id = f.pipeline_id AND queue = q.queue AND not_before >= f.not_before
        ORDER BY not_before LIMIT 1
    ) first OFFSET 0
);

-- name: offered_marks_above_floors
-- Replaces `offered_marks`.
e.not_before >= {mark_floor};
