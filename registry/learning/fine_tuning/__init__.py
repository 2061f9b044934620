"""Bundles with which users fine-tune a language model on their own machines."""
