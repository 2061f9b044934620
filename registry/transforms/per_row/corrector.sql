-- name: lock
SELECT ({values})::text, t._generation IS NOT NULL, EXISTS (
    SELECT FROM rowmill.dead_letters d
    WHERE d.pipeline_id = %(id)s AND d.grain = c.grain AND d.input_hash IS DISTINCT FROM t._input_hash
)
FROM (SELECT %(grain)s::text AS grain) c, {target} t WHERE {in_target} FOR NO KEY UPDATE OF t;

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
