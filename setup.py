"""The project is described in pyproject.toml, which cannot both find packages and move folders."""

from setuptools import find_packages, setup

# These go inside the package, where `datasets` hides nobody else's.
DATA = {"kagglekit.datasets": "datasets", "kagglekit.notebooks": "notebooks"}

setup(packages=[*find_packages(include=["kagglekit*"]), *DATA], package_dir=DATA)
