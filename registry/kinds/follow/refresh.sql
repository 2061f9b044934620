-- name: next_run
SELECT * FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND state = 'running' AND phase <> 'marked'
ORDER BY id;

-- name: note_write
UPDATE rowmill.progress SET consecutive_failures = 0, advanced_at = now(),
    drained_at = CASE WHEN %(has_more)s THEN drained_at ELSE now() END,
    last_write_at = CASE WHEN %(written)s > 0 THEN now() ELSE last_write_at END
WHERE pipeline_id = %(id)s;
