"""SQL: the record of every run, and all that memory knows. It runs on SQLite and PostgreSQL."""
