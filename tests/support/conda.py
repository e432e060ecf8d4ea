"""`python -m tests.support.conda FOLDER SPEC` installs a package from conda-forge."""

import asyncio
import os
import sys

import rattler


def install_and_exit(folder, spec):
    async def install():
        packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(packages, folder, show_progress=False)

    asyncio.run(install())
    os._exit(0)  # Python sometimes crashes if it shuts down right after rattler's threads have worked.


if __name__ == "__main__":
    install_and_exit(*sys.argv[1:])
