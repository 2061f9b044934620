-- The provider's file with a batch's requests, which is deleted even if the batch is never created.
ALTER TABLE rowmill.batches ADD COLUMN upload_id text;

ALTER TYPE rowmill.pause_cause ADD VALUE 'reasoning';

-- The batch has ended, and the row only waits to delete the provider's files.
ALTER TABLE rowmill.batches ADD COLUMN is_collected boolean NOT NULL DEFAULT false;
