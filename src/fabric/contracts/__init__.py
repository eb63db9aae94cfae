"""Schemas, fingerprints, envelopes and the gate. Only `compiler` touches files."""
