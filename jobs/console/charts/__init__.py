"""Lays out the charts. The server draws them, as plain HTML and SVG."""
