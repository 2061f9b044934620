-- name: is_loading
SELECT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND kind <> 'requested')
    OR EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s AND before IS NULL AND after IS NULL);

-- name: of_rollup
SELECT kind, jsonb_build_object({key}) FROM (
    SELECT {keys}, CASE WHEN t.tid IS NULL THEN 'missing' WHEN c.state IS NULL THEN 'extra' ELSE 'different' END AS kind
    FROM ({whole}) c FULL JOIN ({all_held}) t ON {same_group}
    WHERE (c.state IS NULL OR {differs}) AND ({is_history}) IS NOT TRUE AND (c.state IS NOT NULL OR t._generation IS NOT NULL)
) d
FULL JOIN (SELECT *, true AS is_touched FROM ({touched}) g) g ON {is_touched}
WHERE g.is_touched IS NULL;

-- name: by_grain
WITH taken AS (SELECT * FROM rowmill.changes WHERE pipeline_id = %(id)s), excused AS (
    SELECT {logged_grain} AS grain FROM ({changes}) changed, LATERAL (VALUES (before), (after)) AS side (image)
    UNION SELECT grain FROM rowmill.pending WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.claims WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.groups WHERE pipeline_id = %(id)s AND dirty
    UNION SELECT grain FROM rowmill.dead_letters WHERE pipeline_id = %(id)s
), compared AS (
    SELECT coalesce(f.grain, t._grain) AS grain,
           CASE WHEN t._grain IS NULL THEN 'missing' WHEN f.grain IS NULL THEN 'extra' ELSE 'different' END AS kind
    FROM ({fresh}) f FULL JOIN (SELECT {target_grain} AS _grain, t.* FROM {target} t) t ON t._grain = f.grain
    WHERE CASE WHEN f.grain IS NULL THEN t._generation IS NOT NULL ELSE t._generation IS NULL OR {differs} END
)
SELECT kind, grain FROM compared FULL JOIN (SELECT grain, true AS is_excused FROM excused) e USING (grain)
WHERE is_excused IS NULL
  AND NOT (kind = 'missing' AND EXISTS (SELECT FROM rowmill.skipped k WHERE k.pipeline_id = %(id)s AND k.grain = compared.grain));
