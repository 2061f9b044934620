-- name: end
-- Nobody knows whether the calls that are still reserved were made, so they count as spent.
WITH ended AS ({delete_leases}), withdrawn AS (
    DELETE FROM rowmill.requests_in_flight WHERE lease_id = ANY(%(ids)s::bigint[])
), forfeited AS (
    DELETE FROM rowmill.reservations WHERE lease_id = ANY(%(ids)s::bigint[]) RETURNING *
)
{spend_forfeited};
