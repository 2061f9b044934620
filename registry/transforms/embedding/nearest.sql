-- name: by_index
SELECT * FROM (
    SELECT {grain}, t.position, t.passage, {distance} AS distance FROM {target} t
    WHERE t.embedding IS NOT NULL AND {wanted}
    ORDER BY {value} OPERATOR({schema}.<=>) %(vector)s::{compared_type} LIMIT %(limit)s
) found ORDER BY distance, 1, 2;

-- name: exactly
-- OFFSET 0 keeps the index out of the plan.
SELECT * FROM (
    SELECT {grain}, t.position, t.passage, {distance} AS distance FROM {target} t
    WHERE t.embedding IS NOT NULL AND {wanted} OFFSET 0
) found ORDER BY distance, 1, 2 LIMIT %(limit)s;

-- name: distance
t.embedding OPERATOR({schema}.<=>) %(vector)s::{type};

-- name: in_arrays
SELECT {grain}, t.position, t.passage, (
    SELECT greatest(0, 1 - sum(a * b) / sqrt(sum(a * a) * sum(b * b)))
    FROM (SELECT unnest(t.embedding)::float8 AS a, unnest(%(vector)s::real[])::float8 AS b) pairs
) AS distance
FROM {target} t WHERE t.embedding IS NOT NULL AND {wanted} ORDER BY distance, 1, 2 LIMIT %(limit)s;
