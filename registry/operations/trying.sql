-- name: beside_stored
SELECT w.g, {stored}, {tried} FROM json_to_recordset(%(rows)s::json) AS w (g text, {definitions});
