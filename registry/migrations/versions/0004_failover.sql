-- A promoted standby gives out again the numbers that its primary gave out last, and processes still hold those.
-- So leases and reservations get random ids.
ALTER TABLE rowmill.leases ALTER id DROP IDENTITY;
ALTER TABLE rowmill.leases ALTER id SET DEFAULT hashtextextended(gen_random_uuid()::text, 0) & 9223372036854775807;
ALTER TABLE rowmill.reservations ALTER id DROP IDENTITY;
ALTER TABLE rowmill.reservations ALTER id SET DEFAULT hashtextextended(gen_random_uuid()::text, 0) & 9223372036854775807;

-- Tells the server on which a lease was taken from any other. What its holder read there may not be true here.
ALTER TABLE rowmill.leases ADD server_started_at timestamptz;

-- The time of the last commit that survived the latest promotion which a beat has dealt with.
ALTER TABLE rowmill.installation ADD promoted_after timestamptz;
