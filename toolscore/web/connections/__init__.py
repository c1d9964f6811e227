"""The HTTP connections of clients, with their deadlines and their budgets."""
