-- name: reset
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
SELECT (SELECT jsonb_build_array({position}) FROM {source} s WHERE {is_placed} ORDER BY {order} LIMIT 1)::text, {moment};

-- name: poll
-- Reading a row again is harmless: only what differs from the last sight of it reaches the log.
WITH sighted AS MATERIALIZED (
    SELECT row_key, c.image, c.digest, k.image AS before
    FROM (SELECT {row_key} AS row_key, {image} AS image, {digest} AS digest FROM {source} s WHERE {within}) c {beside_seen}
    WHERE c.digest IS DISTINCT FROM k.digest
), saved AS (
    INSERT INTO rowmill.seen SELECT %(id)s, row_key, image, digest FROM sighted WHERE digest IS NOT NULL
    ON CONFLICT (pipeline_id, row_key) DO UPDATE SET image = excluded.image, digest = excluded.digest
), gone AS (
    DELETE FROM rowmill.seen WHERE pipeline_id = %(id)s AND row_key = ANY(ARRAY(SELECT row_key FROM sighted WHERE digest IS NULL))
)
INSERT INTO rowmill.changes (pipeline_id, before, after) SELECT %(id)s, before, image FROM sighted WHERE %(is_logged)s;

-- name: beside_all_seen
FULL JOIN (SELECT * FROM rowmill.seen WHERE pipeline_id = {id}) k USING (row_key);

-- name: beside_their_seen
LEFT JOIN LATERAL (SELECT image, digest FROM rowmill.seen WHERE pipeline_id = {id} AND row_key = c.row_key OFFSET 0) k ON true;

-- name: recheck
-- A worker may have read a state that no poll saw, such as a row that came and went between two of them.
INSERT INTO rowmill.pending AS p (pipeline_id, grain)
SELECT %(id)s, {grain} FROM {target} t
WHERE t._written_at >= %(since)s
  AND NOT EXISTS (SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s AND grain = {grain} AND dirty)
{merge_marks};

-- name: retry_repeated_keys
-- When one of two rows with a key goes, the other may equal what was last seen, and then nothing reaches the log.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, force)
SELECT pipeline_id, grain, 'inputs' FROM rowmill.dead_letters d
WHERE pipeline_id = %(id)s AND state = 'dead' AND error = %(error)s
  AND NOT EXISTS (SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s AND grain = d.grain AND dirty)
{merge_marks};

-- name: advance
-- A request that came in meanwhile stands. A slow poll takes no more than a tenth of the time.
WITH opened AS (
    UPDATE rowmill.pipelines SET scan_through = {last_change_id} WHERE id = %(id)s AND (scanning OR NOT on_change)
)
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
