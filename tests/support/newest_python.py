"""`python -m tests.support.newest_python VERSION FOLDER` installs conda-forge's build of that Python."""

import asyncio
import sys

import rattler


async def fetch(version, folder):
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [f"python {version}.*", "pip"], virtual_packages=machine)
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
