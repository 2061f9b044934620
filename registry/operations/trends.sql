-- name: busy
WITH RECURSIVE {log_heads}, {waiting_pipelines}
SELECT * FROM rowmill.pipelines WHERE id = ANY(ARRAY(
    SELECT pipeline_id FROM heads UNION SELECT id FROM waiting UNION SELECT pipeline_id FROM rowmill.leases
    UNION SELECT pipeline_id FROM rowmill.runs WHERE finished_at IS NULL
    UNION SELECT pipeline_id FROM rowmill.progress WHERE last_write_at > now() - make_interval(secs => %(seconds)s)
)) AND (enabled OR scanning);

-- name: series
-- A point has no reading while beat is down, and the newest has none yet. The work that is `lag` seconds late now was
-- late then too, which gives the least that their lag can be.
WITH span AS (
    SELECT width, date_bin(width, now(), 'epoch') - width * (%(points)s - 1) AS first FROM make_interval(secs => %(seconds)s) AS width
), sums AS (
    SELECT date_bin(width, at, 'epoch') AS at, sum(rows) AS rows, max(lag_seconds) AS lag, sum(nanodollars) AS nanodollars
    FROM span, rowmill.pipelines p, LATERAL (SELECT * FROM rowmill.samples WHERE pipeline_id = p.id AND at >= first OFFSET 0) s
    WHERE %(id)s::integer IS NULL OR p.id = %(id)s GROUP BY 1
)
SELECT at, coalesce(rows, 0)::float8 / %(seconds)s AS rows_per_second,
       greatest(lag, %(lag)s - extract(epoch FROM now() - least(at + width, now())), 0)::float8 AS lag_seconds,
       coalesce(nanodollars, 0)::float8 / %(nano)s AS usd
FROM span, generate_series(first, first + width * (%(points)s - 1), width) AS at LEFT JOIN sums USING (at) ORDER BY at;
