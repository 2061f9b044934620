-- name: announce
-- Inserts in the order of the hashes, so that two chunks cannot deadlock.
WITH wanted AS MATERIALIZED (
    SELECT hash, hash::uuid AS id FROM json_array_elements_text(%(hashes)s::json) AS hash ORDER BY 2
), announced AS (
    INSERT INTO rowmill.requests_in_flight SELECT id, %(lease_id)s FROM wanted ON CONFLICT DO NOTHING RETURNING request_hash
)
SELECT hash FROM wanted WHERE id NOT IN (SELECT request_hash FROM announced);

-- name: withdraw
DELETE FROM rowmill.requests_in_flight
WHERE request_hash = ANY(ARRAY(SELECT json_array_elements_text(%(hashes)s::json)::uuid))
  AND lease_id = ANY(%(lease_ids)s::bigint[]);

-- name: delete_requests_of_leases
-- A piece for the statement that ends leases.
DELETE FROM rowmill.requests_in_flight WHERE lease_id = ANY(%(ids)s::bigint[]);
