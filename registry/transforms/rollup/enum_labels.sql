-- name: rename
UPDATE rowmill.{table} SET {image} = jsonb_set({image}, ARRAY[%(name)s::text], %(renames)s::jsonb -> ({image} ->> %(name)s::text)) {also}
WHERE pipeline_id = %(id)s AND {which} AND %(renames)s::jsonb ? ({image} ->> %(name)s::text);

-- name: digest_again
UPDATE rowmill.{table} SET digest = md5(image::text)::uuid WHERE pipeline_id = %(id)s AND digest <> md5(image::text)::uuid;
