-- name: last_change
SELECT {last_change_id} WHERE NOT EXISTS (
    SELECT FROM rowmill.cursors c JOIN rowmill.pipelines p ON p.id = c.pipeline_id
    WHERE p.id = %(id)s AND p.active AND (compared_at >= %(began)s) IS NOT TRUE
) AND NOT EXISTS (
    SELECT FROM rowmill.target_checks c JOIN rowmill.pipelines p ON p.id = c.pipeline_id
    WHERE p.id = %(id)s AND p.active AND check_at IS NOT NULL AND (checked_at >= %(began)s) IS NOT TRUE
);

-- name: is_being_retried
-- An attempt that began before the wait may fail after it began. Only the attempt that the wait requested counts, so
-- the wait goes on while that one is due or under way.
-- The attempt may also have succeeded since the caller saw the pause.
SELECT pause_cause IS NULL OR pause_cause = 'statement' AND (
    last_error_at < %(began)s OR probe_at <= %(began)s
    OR EXISTS (SELECT FROM rowmill.leases WHERE kind = 'refresh' AND subject_id = %(id)s AND holder IS NOT NULL)
)
FROM rowmill.pipelines JOIN rowmill.progress ON pipeline_id = id WHERE id = %(id)s;

-- name: unscanned
SELECT EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s AND id <= %(through)s);

-- name: upkeep_obstacle
SELECT obstacle FROM rowmill.upkeep WHERE pipeline_id = %(id)s AND is_awaited;

-- name: has_calls_out
SELECT EXISTS (SELECT FROM rowmill.leases WHERE pipeline_id = %(id)s AND holder IS NOT NULL AND expires_at > now() AND kind NOT IN ('upkeep', 'distillation'))
    OR EXISTS (SELECT FROM rowmill.batches WHERE pipeline_id = %(id)s AND NOT is_collected);

-- name: halted_backfills
-- A paused backfill that an operator requested is not waited for. A running backfill has a reason only if it cannot
-- send its batches.
SELECT kind, state, reason FROM rowmill.backfills
WHERE pipeline_id = %(id)s AND reason IS NOT NULL AND (state = 'running' OR state = 'paused' AND kind <> 'requested');
