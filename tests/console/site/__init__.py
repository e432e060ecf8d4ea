"""Jobs for the tests that drive the console in a browser."""
