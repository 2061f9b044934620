-- name: groups
-- A group that is queued or claimed counts as ready, because its evaluation has not finished.
SELECT * FROM (
    SELECT grain, dirty, last_activity_at, last_evaluated_at, ready_at, idle_at, stale_at, due_at, now() AS now,
           CASE WHEN evaluated_on = current_date THEN evaluations ELSE 0 END AS evaluations_today,
           CASE WHEN NOT (dirty OR is_queued OR (stale_at <= now()) IS TRUE) THEN 'up_to_date'
                WHEN capped_until > now() THEN 'at_cap'
                WHEN is_queued OR due_at <= now() THEN 'ready'
                ELSE 'waiting' END AS state
    FROM rowmill.groups g, LATERAL (
        SELECT EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = g.pipeline_id AND grain = g.grain OFFSET 0)
            OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = g.pipeline_id AND grain = g.grain OFFSET 0) AS is_queued
    ) queue
    WHERE pipeline_id = %(id)s AND (%(grain)s::text IS NULL OR grain = %(grain)s)
      AND (%(after)s::text IS NULL OR grain > %(after)s)
    ORDER BY grain
) with_state
WHERE %(state)s::text IS NULL OR state = %(state)s
LIMIT %(limit)s;
