"""What tests and benchmarks share: a private httpd, programmable backends and small clients."""
