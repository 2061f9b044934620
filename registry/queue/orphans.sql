-- name: orphans
-- These rows are written only under a lease and deleted with it, so a single snapshot never shows a row in use as an
-- orphan.
SELECT lease_id, pipeline_id FROM (
    SELECT lease_id, pipeline_id FROM rowmill.claims
    UNION SELECT lease_id, NULL FROM rowmill.requests_in_flight
    UNION SELECT lease_id, NULL FROM rowmill.reservations WHERE lease_id IS NOT NULL
) held WHERE NOT EXISTS (SELECT FROM rowmill.leases WHERE id = held.lease_id);
