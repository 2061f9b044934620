"""The transform `embedding`: a vector for each passage of a row's text, and search over those vectors."""
