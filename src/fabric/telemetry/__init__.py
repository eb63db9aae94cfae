"""What operators watch: probes, metrics, traces and logs."""
