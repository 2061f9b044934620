-- name: is_loading
SELECT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND kind <> 'requested')
    OR EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s AND before IS NULL AND after IS NULL
                 AND via <> {via_target});

-- name: of_rollup
SELECT kind, jsonb_build_object({key}) FROM (
    SELECT {keys}, CASE WHEN t.tid IS NULL THEN 'missing' WHEN c.state IS NULL THEN 'extra' ELSE 'different' END AS kind
    FROM ({whole}) c FULL JOIN ({all_held}) t ON {same_group}
    WHERE (c.state IS NULL OR {differs}) AND ({is_frozen}) IS NOT TRUE AND (c.state IS NOT NULL OR t._generation IS NOT NULL)
) d
FULL JOIN (SELECT *, true AS is_touched FROM ({touched}) g) g ON {is_touched}
WHERE g.is_touched IS NULL
  AND NOT EXISTS (SELECT FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND grain = {grain} OFFSET 0);
