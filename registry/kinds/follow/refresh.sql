-- name: next_run
SELECT * FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND state = 'running' AND phase <> 'marked'
ORDER BY id;
