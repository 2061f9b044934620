-- name: first_release
-- The first release kept its capture functions in the schema rowmill.
SELECT f.proname::text, (SELECT min(tgrelid::bigint) FROM pg_trigger WHERE tgfoid = f.oid AND tgparentid = 0), f.prosrc
FROM pg_proc f WHERE f.pronamespace = 'rowmill'::regnamespace AND f.proname ~ '^capture_[0-9]+_[0-9]+_[a-z]+$';
