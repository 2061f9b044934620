-- name: deleted_pipelines
-- The pipelines whose deletion was interrupted between its two transactions, so that their rows remain.
WITH RECURSIVE {log_heads}, {waiting_pipelines}
SELECT pipeline_id FROM heads UNION SELECT id FROM waiting WHERE id IS NOT NULL
EXCEPT SELECT id FROM rowmill.pipelines;
