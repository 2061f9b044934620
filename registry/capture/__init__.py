"""Finding changes: the triggers on a source, and the watch for what no trigger sees."""
