"""Speed against the peers, with answers checked. Run `python -m benchmarks --help`."""
