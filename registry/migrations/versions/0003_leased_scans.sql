-- Workers now scan change logs, mark backfill pages and follow the catalog, under leases of these kinds.

ALTER TYPE rowmill.lease_kind ADD VALUE 'scan';
ALTER TYPE rowmill.lease_kind ADD VALUE 'catalog';
