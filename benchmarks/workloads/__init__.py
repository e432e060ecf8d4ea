"""Jobs for the benchmarks, where the examples have none that fits."""
