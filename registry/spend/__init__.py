"""Spending money on calls: budgets, reservations, recorded spend, and the stored answers that save calls."""
