"""The benchmarks. build/bench --help lists them."""
