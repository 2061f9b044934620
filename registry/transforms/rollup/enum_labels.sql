-- name: rename
UPDATE rowmill.{table} SET image = {relabelled_image} {also} WHERE pipeline_id = %(id)s AND {has_renamed_label};

-- name: digest_again
UPDATE rowmill.{table} SET digest = md5(image::text)::uuid WHERE pipeline_id = %(id)s AND digest <> md5(image::text)::uuid;
