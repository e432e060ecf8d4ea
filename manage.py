#!/usr/bin/env python
"""The `batchadmin` command, run from a checkout."""

from batchadmin.cli import main

if __name__ == "__main__":
    main()
