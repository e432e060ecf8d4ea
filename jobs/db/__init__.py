"""Database connections, transactions and errors."""
