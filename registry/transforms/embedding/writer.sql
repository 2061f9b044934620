-- name: starts
SELECT c.grain, s.*, now(), %(generation)s::integer FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT {keys} FROM {source} s WHERE {in_source} LIMIT 1) s;

-- name: existing
SELECT c.grain, t.* FROM json_array_elements_text(%(grains)s::json) AS c (grain), LATERAL (
    SELECT t.position, encode(uuid_send(t._passage_hash), 'hex'), t.{column} IS NOT NULL, t._generation IS NULL
    FROM {target} t WHERE {in_target} OFFSET 0
) t;

-- name: delete
WITH deleted AS (
    DELETE FROM {target} t USING json_to_recordset(%(rows)s::json) AS c (grain text, position integer)
    WHERE {in_target} AND t.position = c.position RETURNING c.grain, t._passage_hash, {columns}
), removed AS (
    SELECT deleted._passage_hash AS passage_hash, deleted.grain, v.* FROM deleted, LATERAL (VALUES {models}) AS v (model, vector)
)
{keep_removed};

-- name: update_first_passages
UPDATE {target} t
SET _generation = %(generation)s, _written_at = now(), _input_hash = decode(c.inputs, 'hex'), _request_hash = c.passages
FROM json_to_recordset(%(rows)s::json) AS c (grain text, inputs text, passages uuid)
WHERE {in_target} AND t.position = 1;
