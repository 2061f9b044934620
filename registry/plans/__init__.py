"""The compiled form of a pipeline, which is stored with it, and the SQL fragments that follow from that form."""
