"""Builds the native libraries into the package. Without a compiler it is built without them."""

import runpy
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

NATIVE = Path("stepwatch/collect/native")


class BuildWithLibraries(build_py):
    def run(self):
        super().run()
        if self.editable_mode:
            return  # they are compiled when needed, from the sources as they then are
        build, folder = runpy.run_path(f"src/{NATIVE}/build.py"), self.build_lib / NATIVE
        for outdated in folder.glob("*.so"):
            outdated.unlink()
        for library in build["LIBRARIES"]:
            try:
                build["compile_into"](folder, library)
            except OSError as error:
                self.warn(f"the native {library} library is left out: {error}")


class PlatformDistribution(Distribution):
    def has_ext_modules(self):
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        """The libraries are loaded through ctypes, and use no header of Python's."""
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithLibraries, "bdist_wheel": WheelForAnyPython},
)
