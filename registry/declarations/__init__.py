"""What users write: the typed model, and the files that hold it."""
