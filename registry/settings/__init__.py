"""The operator's settings: their model, where they are loaded from, and the URLs in them."""
