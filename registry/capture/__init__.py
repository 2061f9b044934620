"""Capturing a source's changes in the change log, with triggers or by polling a cursor."""
