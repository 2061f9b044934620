-- A run that has published its tables, and has not ended yet, notes the rows that it removed beside those that it stored.
UPDATE rowmill.runs SET published = coalesce((
    SELECT json_object_agg(key, json_build_object('stored', value, 'removed', 0, 'total', value)) FROM json_each(published)
), '{}')
WHERE published IS NOT NULL;
