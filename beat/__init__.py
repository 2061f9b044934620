"""Beat finds the work that is due and offers it to the workers. It runs no SQL that a user wrote."""
