-- name: end
-- Nobody knows whether the calls that are still reserved were made, so they count as spent.
WITH ended AS ({delete_leases}), withdrawn AS ({delete_requests_of_leases}), forfeited AS ({delete_reservations_of_leases})
{spend_forfeited};
