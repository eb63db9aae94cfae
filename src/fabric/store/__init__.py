"""What outlives a process: the database, its tables, blobs, and the keys that seal them."""
