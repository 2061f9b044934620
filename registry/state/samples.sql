-- name: record
-- Several beats may take the same reading. The first is kept. A pipeline that is being deleted is left out.
INSERT INTO rowmill.samples
SELECT p.id, date_bin(make_interval(secs => %(seconds)s), now(), 'epoch'), lags.value::real, c.rows, c.nanodollars,
       c.rows - coalesce(last.total_rows, CASE WHEN is_young THEN 0 ELSE c.rows END),
       c.nanodollars - coalesce(last.total_nanodollars, CASE WHEN is_young THEN 0 ELSE c.nanodollars END)
FROM json_each_text(%(lags)s::json) AS lags JOIN rowmill.pipelines p ON p.name = lags.key
CROSS JOIN LATERAL (
    SELECT coalesce(sum(value) FILTER (WHERE name = 'rows_written'), 0) AS rows,
           coalesce(sum(value) FILTER (WHERE name = 'nanodollars'), 0) AS nanodollars,
           p.created_at > now() - interval '1 day' AS is_young
    FROM rowmill.counters WHERE pipeline_id = p.id
) c
LEFT JOIN LATERAL (SELECT * FROM rowmill.samples WHERE pipeline_id = p.id ORDER BY at DESC LIMIT 1) last ON true
ORDER BY p.id FOR KEY SHARE OF p SKIP LOCKED
ON CONFLICT DO NOTHING;
