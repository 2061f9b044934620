-- name: read
-- Returns one row for each grain, in order. Inputs past the byte limit are left out, and are not fetched.
SELECT size, fits, is_foreign, input_hash, result_hash, dead_letter_state, dead_letter_input_hash, is_skipped,
       NULL AS deferral, {inputs_that_fit}
FROM (
    SELECT c.position, s.*, t.*, d.*,
           s.size <= %(row_bytes)s
           AND sum(s.size) FILTER (WHERE s.size <= %(row_bytes)s) OVER running - s.size < %(bytes)s AS fits
    FROM json_array_elements_text(%(grains)s::json) WITH ORDINALITY AS c (grain, position)
    LEFT JOIN LATERAL (
        SELECT {inputs}, {size} AS size, {is_skipped} AS is_skipped
        FROM {source} s WHERE {in_source} AND {eligible} OFFSET 0
    ) s ON true
    {target_and_dead_letter}
    WINDOW running AS (ORDER BY c.position ROWS UNBOUNDED PRECEDING)
) grain_rows
ORDER BY position;

-- name: target_and_dead_letter
-- Joins what the target (`t`) and the dead letters (`d`) hold for the grain `c.grain`. OFFSET 0 keeps each lookup from
-- being flattened, which leaves the planner no choice but the key's index.
LEFT JOIN LATERAL (
    SELECT t._generation IS NULL AS is_foreign, {hashes}
    FROM {target} t WHERE {in_target} OFFSET 0
) t ON true
LEFT JOIN LATERAL (
    SELECT state::text AS dead_letter_state, encode(input_hash, 'hex') AS dead_letter_input_hash
    FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0
) d ON true;

-- name: hashes
encode(t._input_hash, 'hex') AS input_hash, encode(uuid_send(t._request_hash), 'hex') AS result_hash;
