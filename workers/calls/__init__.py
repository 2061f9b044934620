"""Getting a model's answers for pending rows. `executor.py` lists the steps of a row in order."""
