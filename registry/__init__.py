"""What is: declarations, their plans, capture, the ledger and every operation on them."""
