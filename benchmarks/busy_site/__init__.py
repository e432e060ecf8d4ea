"""The jobs and the generated history that benchmarks/pages.py times the console on."""
