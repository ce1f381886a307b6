"""The spool, the tables and their migrations."""
