"""The transform that keeps the predictions of a trained model current."""
