"""Runs steps: claims, the chunk loop, faults, the flow, and recovery."""
