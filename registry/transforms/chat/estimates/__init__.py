"""What a run would cost, found without calling a model."""
