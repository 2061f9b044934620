-- The provider's file with a batch's requests, which is deleted even if the batch is never created.
ALTER TABLE rowmill.batches ADD COLUMN upload_id text;

ALTER TYPE rowmill.pause_cause ADD VALUE 'reasoning';
