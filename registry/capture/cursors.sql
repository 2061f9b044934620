-- name: purge
WITH forgotten AS (DELETE FROM rowmill.seen WHERE pipeline_id = %(id)s)
DELETE FROM rowmill.cursors WHERE pipeline_id = %(id)s;

-- name: start
INSERT INTO rowmill.cursors (pipeline_id) VALUES (%(id)s);

-- name: request
UPDATE rowmill.cursors SET poll_at = clock_timestamp(),
    compare_at = CASE WHEN %(compare)s THEN clock_timestamp() ELSE compare_at END
WHERE pipeline_id = ANY(%(ids)s::integer[]);

-- name: due
SELECT position, candidate, compared_at, compare_at <= now() AS compares, candidate IS NULL OR {have_ended} AS is_safe
FROM rowmill.cursors WHERE pipeline_id = %(id)s AND poll_at <= now();

-- name: newest
SELECT (SELECT jsonb_build_array({position}) FROM {source} s WHERE {may_be_position} ORDER BY {order} LIMIT 1)::text, {moment};

-- name: poll
-- Reading a row again is harmless, because only a row that differs from `seen` reaches the log.
WITH differing AS MATERIALIZED (
    SELECT row_key, c.image, c.digest, k.image AS before
    FROM (SELECT {row_key} AS row_key, {image} AS image, {digest} AS digest FROM {source} s WHERE {within}) c {join_seen}
    WHERE c.digest IS DISTINCT FROM k.digest
), saved AS (
    INSERT INTO rowmill.seen SELECT %(id)s, row_key, image, digest FROM differing WHERE digest IS NOT NULL
    ON CONFLICT (pipeline_id, row_key) DO UPDATE SET image = excluded.image, digest = excluded.digest
), gone AS (
    DELETE FROM rowmill.seen WHERE pipeline_id = %(id)s AND row_key = ANY(ARRAY(SELECT row_key FROM differing WHERE digest IS NULL))
), polled AS (
    SELECT before, image AS after FROM differing WHERE %(is_logged)s
)
{log_polled};

-- name: join_all_seen
FULL JOIN (SELECT * FROM rowmill.seen WHERE pipeline_id = {id}) k USING (row_key);

-- name: join_matching_seen
LEFT JOIN LATERAL (SELECT image, digest FROM rowmill.seen WHERE pipeline_id = {id} AND row_key = c.row_key OFFSET 0) k ON true;

-- name: advance
-- A request that arrived during the poll is kept. Slow polls take at most a tenth of the time.
WITH opened AS ({extend_scan})
UPDATE rowmill.cursors c SET
    position = CASE WHEN %(is_safe)s THEN coalesce(candidate, position) ELSE position END,
    candidate = CASE WHEN %(is_safe)s THEN %(newest)s::jsonb ELSE candidate END,
    candidate_at = CASE WHEN %(is_safe)s THEN %(at)s ELSE candidate_at END,
    candidate_xid = CASE WHEN %(is_safe)s THEN %(xid)s::xid8 ELSE candidate_xid END,
    compared_at = CASE WHEN %(compares)s THEN now() ELSE compared_at END,
    compare_at = CASE WHEN %(compares)s AND compare_at <= now() THEN now() + make_interval(secs => %(every)s) ELSE compare_at END,
    poll_at = CASE WHEN poll_at > now() THEN poll_at WHEN p.on_change AND p.enabled THEN clock_timestamp() + greatest(
        interval '0.5 s', CASE WHEN NOT %(compares)s THEN 9 * (clock_timestamp() - now()) END
    ) END
FROM rowmill.pipelines p WHERE c.pipeline_id = %(id)s AND p.id = %(id)s;

-- name: rewind
UPDATE rowmill.cursors SET position = NULL, candidate = NULL WHERE pipeline_id = %(id)s;

-- name: rename_labels
UPDATE rowmill.seen SET image = {relabelled_image} WHERE pipeline_id = %(id)s AND {has_renamed_label};
