-- name: members
-- Only the keys and sort columns of a whole group are read. Inputs are fetched for the chosen members alone.
-- The chosen members' ranks count up from 1, so there are more rows than ranks if a key has matched two rows.
-- The n-th longest text of a group can get at most an n-th of the size budget, so no more of that text is fetched.
WITH group_rows AS (
    SELECT c.position, {sort_columns}, {signal} AS signals, {row_hash} AS row_hash
    FROM json_array_elements_text(%(grains)s::json) WITH ORDINALITY AS c (grain, position)
    JOIN {source} s ON {in_group}
), ranked AS (
    SELECT position, {key_names}, _at, _is_member, _is_preferred, {rank_columns},
           count(*) FILTER (WHERE _is_member) OVER whole_group AS count,
           bool_or(signals) OVER whole_group AS has_signal,
           min(_at) FILTER (WHERE _is_member) OVER whole_group AS oldest,
           max(_at) FILTER (WHERE _is_member) OVER whole_group AS newest,
           sum(row_hash) OVER whole_group AS hashes
    FROM group_rows WINDOW {whole_group}
), chosen AS (
    SELECT r.*, {cut_inputs}
    FROM ranked r, LATERAL (SELECT {inputs} FROM {source} s WHERE {is_that_row} OFFSET 0) s
    WHERE {is_chosen}
), gathered AS (
    SELECT position, min(count) AS count, bool_or(has_signal) AS has_signal, md5(min(hashes)::text) AS digest,
           greatest('epoch', least(now(), min(oldest))) AS oldest, greatest('epoch', least(now(), min(newest))) AS newest,
           min(newest) IS NOT NULL AS is_timed, count(*) > max(_rank) AS has_repeated_key,
           json_agg(json_build_array(_rank, json_build_array({input_names})) ORDER BY _at NULLS FIRST, {key_names})::text AS members
    FROM chosen GROUP BY position
)
SELECT position, count, has_signal, digest, CASE WHEN is_timed THEN oldest END AS oldest,
       CASE WHEN is_timed THEN newest END AS newest, size, has_repeated_key,
       CASE WHEN size <= %(row_bytes)s AND sum(size) FILTER (WHERE size <= %(row_bytes)s) OVER running - size < %(bytes)s
            THEN members END AS members
FROM gathered, octet_length(members) AS size
WINDOW running AS (ORDER BY position ROWS UNBOUNDED PRECEDING);

-- name: group_states
-- What the target, the dead letters, `skipped` and `groups` hold for each group.
SELECT t.*, d.*, k.digest AS skipped_digest, k.grain IS NOT NULL AS was_skipped, coalesce(g.dirty, false) AS dirty,
       g.last_activity_at, g.ready_at, g.stale_at, (g.capped_until > now()) IS TRUE AS is_capped, now()
FROM json_array_elements_text(%(grains)s::json) WITH ORDINALITY AS c (grain, position)
{target_and_dead_letter}
LEFT JOIN LATERAL (
    SELECT grain, encode(uuid_send(digest), 'hex') AS digest FROM rowmill.skipped
    WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0
) k ON true
LEFT JOIN LATERAL (SELECT * FROM rowmill.groups WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0) g ON true
ORDER BY c.position;
