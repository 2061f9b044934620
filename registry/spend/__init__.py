"""What calls cost, and the budgets that they are reserved against."""
