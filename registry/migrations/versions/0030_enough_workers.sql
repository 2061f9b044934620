-- On a chunk that a worker has offered to itself: how many workers are enough for the pipeline, as that worker sees it.
ALTER TABLE rowmill.leases ADD enough_workers integer;
