-- name: as_json
-- The correction `k` as text, so that the driver does not round its numbers.
json_build_object(
    'grain', k.grain, 'output', k.output, 'value', k.value, 'model_value', k.model_value,
    'has_model_value', k.model_value IS NOT NULL, 'corrected_by', k.corrected_by, 'corrected_at', k.corrected_at,
    'input_hash', encode(k.input_hash, 'hex'), 'latest_input_hash', encode(k.latest_input_hash, 'hex'),
    'inputs_changed_at', k.inputs_changed_at, 'source_deleted_at', k.source_deleted_at
)::text;

-- name: of_grains
SELECT {as_json} FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT * FROM rowmill.corrections WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0) k;

-- name: exist
EXISTS (SELECT FROM rowmill.corrections WHERE pipeline_id = %(id)s);

-- name: count
SELECT count(*) FROM rowmill.corrections WHERE pipeline_id = %(id)s AND source_deleted_at IS NULL;

-- name: page
SELECT {as_json} FROM rowmill.corrections k
WHERE pipeline_id = %(id)s AND (grain, output) > (%(grain)s, %(output)s) AND source_deleted_at IS NULL AND {among}
ORDER BY grain, output LIMIT %(rows)s;

-- name: record
-- The operator -> keeps JSON's null, which json_to_recordset would turn into NULL.
INSERT INTO rowmill.corrections (pipeline_id, grain, output, value, model_value, corrected_by, input_hash, latest_input_hash)
SELECT %(id)s, w ->> 'grain', w ->> 'output', w -> 'value', CASE WHEN (w -> 'has_model_value')::boolean THEN w -> 'model_value' END,
       w ->> 'corrected_by', decode(w ->> 'input_hash', 'hex'), decode(w ->> 'latest_input_hash', 'hex')
FROM jsonb_array_elements(%(rows)s::jsonb) AS w;

-- name: note_readings
UPDATE rowmill.corrections k SET
    model_value = coalesce(w -> 'model_value', k.model_value), latest_input_hash = decode(w ->> 'input_hash', 'hex'),
    inputs_changed_at = CASE WHEN (w -> 'have_inputs_changed')::boolean THEN coalesce(k.inputs_changed_at, now()) END,
    source_deleted_at = NULL
FROM jsonb_array_elements(%(rows)s::jsonb) AS w
WHERE k.pipeline_id = %(id)s AND k.grain = w ->> 'grain' AND k.output = w ->> 'output';

-- name: note_deleted
UPDATE rowmill.corrections k SET source_deleted_at = now() FROM json_array_elements_text(%(grains)s::json) AS c (grain)
WHERE k.pipeline_id = %(id)s AND k.grain = c.grain AND k.source_deleted_at IS NULL
  AND NOT EXISTS (SELECT FROM {source} s WHERE {in_source} OFFSET 0);

-- name: note_all_deleted
UPDATE rowmill.corrections k SET source_deleted_at = now() WHERE k.pipeline_id = %(id)s AND k.source_deleted_at IS NULL;

-- name: find_deleted
{note_all_deleted} AND NOT EXISTS (SELECT FROM {source} s WHERE {in_source});

-- name: delete
DELETE FROM rowmill.corrections k USING json_to_recordset(%(rows)s::json) AS w (grain text, output text)
WHERE k.pipeline_id = %(id)s AND k.grain = w.grain AND k.output = w.output;

-- name: rename_labels
UPDATE rowmill.corrections SET {column} = CASE jsonb_typeof({column}) WHEN 'array' THEN (
    SELECT jsonb_agg(coalesce(%(renames)s::jsonb -> (e.label #>> ARRAY[]::text[]), e.label) ORDER BY e.n)
    FROM jsonb_array_elements({column}) WITH ORDINALITY AS e (label, n)
) ELSE %(renames)s::jsonb -> ({column} #>> ARRAY[]::text[]) END
WHERE pipeline_id = %(id)s AND output = %(output)s AND {column} ?| ARRAY(SELECT jsonb_object_keys(%(renames)s::jsonb));

-- name: purge
DELETE FROM rowmill.corrections WHERE pipeline_id = %(id)s;
