-- name: unserved
-- This is one statement, so that a grain that moves between pending and claims is seen in one of them.
SELECT EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND started_at <= %(before)s
      AND (state = 'running' OR kind <> 'requested')
) OR EXISTS (
    SELECT FROM rowmill.upkeep WHERE pipeline_id = %(id)s AND is_awaited
) OR EXISTS (
    SELECT FROM rowmill.runs WHERE pipeline_id = %(id)s AND finished_at IS NULL AND queued_at <= %(before)s
) OR EXISTS (
    SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s AND live AND marked_at <= %(before)s
) OR EXISTS (
    SELECT FROM rowmill.pending
    WHERE pipeline_id = %(id)s AND queue IN ('live', 'suspect') AND live AND marked_at <= %(before)s
) OR EXISTS (
    SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s AND due_at <= %(before)s
) OR EXISTS (
    SELECT FROM rowmill.backfills b WHERE pipeline_id = %(id)s AND state = 'done' AND (
        EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = b.id AND marked_at <= %(before)s OFFSET 0)
        OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s AND backfill_id = b.id AND marked_at <= %(before)s OFFSET 0)
    )
);

-- name: uncopied
SELECT EXISTS (SELECT FROM rowmill.write_backs WHERE pipeline_id = %(id)s AND marked_at <= %(before)s);

-- name: is_behind
-- Changes that wait for a schedule's next firing are not due. Without a storage digest, a first load or a
-- reconciliation is about to begin.
SELECT storage_digest IS NULL OR EXISTS (
    SELECT FROM (SELECT id, logged_at FROM rowmill.changes WHERE pipeline_id = p.id ORDER BY id LIMIT 1) oldest
    WHERE logged_at <= %(before)s AND (p.on_change OR oldest.id <= p.scan_through)
) OR ({unserved}) OR ({uncopied})
FROM rowmill.pipelines p WHERE id = %(id)s;
