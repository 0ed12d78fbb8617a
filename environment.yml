# conda env create -f environment.yml, from this folder. The dependencies are in pyproject.toml.
name: spreadlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # conda-forge picks the build that suits this machine's driver, or one for the CPU alone.
  - pytorch>=2.10
  - torchvision>=0.25
  - pip
  - pip:
      - --editable .[peers]
