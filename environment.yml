# conda env create -f environment.yml, from this folder. The dependencies are in pyproject.toml.
name: spreadlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .[dev]
