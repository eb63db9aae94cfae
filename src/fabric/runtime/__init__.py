"""The way of an entity: the ledger, and those who submit to it, work from it and look after it."""
