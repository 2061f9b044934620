-- name: groups
-- A group that is queued or claimed counts as ready, because its evaluation has not finished. A group that
-- has failed stays so until it is evaluated again, even if its dead letter is discarded.
SELECT * FROM (
    SELECT grain, dirty, last_activity_at, last_evaluated_at, ready_at, idle_at, stale_at, due_at, now() AS now, error,
           CASE WHEN evaluated_on = current_date THEN evaluations ELSE 0 END AS evaluations_today,
           CASE WHEN NOT (dirty OR is_queued OR (stale_at <= now()) IS TRUE)
                    THEN CASE WHEN error IS NULL THEN 'up_to_date' ELSE 'failed' END
                WHEN capped_until > now() THEN 'at_cap'
                WHEN is_queued OR due_at <= now() THEN 'ready'
                ELSE 'waiting' END AS state
    FROM rowmill.groups g, LATERAL (
        SELECT EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = g.pipeline_id AND grain = g.grain OFFSET 0)
            OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = g.pipeline_id AND grain = g.grain OFFSET 0) AS is_queued,
            (SELECT error FROM rowmill.dead_letters
             WHERE pipeline_id = g.pipeline_id AND grain = g.grain AND state <> 'requeued') AS error
    ) queue
    WHERE pipeline_id = %(id)s AND (%(grain)s::text IS NULL OR grain = %(grain)s)
      AND (%(after)s::text IS NULL OR grain > %(after)s)
      AND (%(prefix)s::text IS NULL OR grain >= %(prefix)s AND starts_with(grain, %(prefix)s))
    ORDER BY grain
) with_state
WHERE %(state)s::text IS NULL OR state = %(state)s
LIMIT %(limit)s;
