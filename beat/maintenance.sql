-- name: bloated
SELECT c.oid::regclass::text FROM pg_class c
WHERE c.relnamespace = 'rowmill'::regnamespace AND c.relname = ANY(%(tables)s::name[])
  AND pg_stat_get_dead_tuples(c.oid) > %(least)s + pg_stat_get_live_tuples(c.oid) / 2;

-- name: deleted_pipelines
-- The pipelines whose deletion was interrupted between its two transactions, so that their rows remain.
WITH RECURSIVE {log_heads}, {waiting_pipelines}
SELECT pipeline_id FROM heads UNION SELECT id FROM waiting WHERE id IS NOT NULL
EXCEPT SELECT id FROM rowmill.pipelines;
