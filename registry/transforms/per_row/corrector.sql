-- name: lock
-- A copy that was refused leaves a dead letter of the stage `write` without a hash. The row's own result is current.
SELECT ({values})::text, t._generation IS NOT NULL,
       (NOT d.is_of_a_copy AND d.input_hash IS DISTINCT FROM t._input_hash) IS TRUE, d.is_of_a_copy IS TRUE
FROM (SELECT %(grain)s::text AS grain) c JOIN {target} t ON {in_target} LEFT JOIN LATERAL (
    SELECT input_hash, stage = 'write' AND input_hash IS NULL AS is_of_a_copy
    FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND grain = c.grain
) d ON true
FOR NO KEY UPDATE OF t;

-- name: update
UPDATE {target} t SET {assignments}
FROM (SELECT %(grain)s::text AS grain) c, json_to_record(%(outputs)s::json) AS w ({definitions}) WHERE {in_target}
RETURNING ({values})::text;

-- name: write_whole
INSERT INTO {target} AS t ({key}, {outputs}, _generation, _written_at, _input_hash) OVERRIDING SYSTEM VALUE
SELECT s.*, {given}, %(generation)s, now(), decode(%(input_hash)s, 'hex')
FROM (SELECT %(grain)s::text AS g) w, LATERAL ({key_values}) s, json_to_record(%(outputs)s::json) AS given ({definitions})
ON CONFLICT ({key}) DO UPDATE SET {assignments}
RETURNING ({values})::text;

-- name: delete
DELETE FROM {target} t USING (SELECT %(grain)s::text AS grain) c WHERE {in_target} RETURNING ({values})::text;
