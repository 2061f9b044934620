"""Who owns the tables that Rowmill creates, and who may read them."""
