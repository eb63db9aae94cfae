"""The store on PostgreSQL."""

from fabric.store.postgres.database import PostgresDatabase

__all__ = ["PostgresDatabase"]
