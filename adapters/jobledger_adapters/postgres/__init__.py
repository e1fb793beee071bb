"""The store in one PostgreSQL schema."""
