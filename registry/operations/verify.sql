-- name: is_loading
SELECT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND kind <> 'requested')
    OR EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s AND before IS NULL AND after IS NULL
                 AND via <> {via_target});
