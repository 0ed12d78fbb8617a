#!/usr/bin/env bash
# Install spreadlab outside the checkout, from a wheel or from its git URL, and use it there.
# The new environment borrows the dependencies of the Python that is given.
set -euo pipefail
source=${1:?usage: check_installed.sh wheel|git PYTHON}
python=$("${2:?usage: check_installed.sh wheel|git PYTHON}" -c 'import sys; print(sys.executable)')
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

if [[ $source == wheel ]]; then
    # From a copy, because setuptools would pack whatever an earlier build left in build/.
    mkdir copy
    cp -r "$checkout"/{src,conf,pyproject.toml,README.md} copy
    "$python" -m pip wheel --quiet --no-deps --wheel-dir dist ./copy
    rm -r copy
    package=$(echo dist/*.whl)
else
    package=git+file://$checkout
fi

site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -m venv --without-pip environment
"$python" -m pip --python environment/bin/python install --quiet --no-deps "$package"
# A folder named in a .pth file is searched last, and its own .pth files, which lead to the
# checkout, are not read.
"$python" -c "$site_packages" >"$(environment/bin/python -c "$site_packages")/dependencies.pth"
export PATH=$scratch/environment/bin:$PATH
python -c 'import spreadlab, sys; assert spreadlab.__file__.startswith(sys.prefix)'

spreadlab experiment=mnist_laplace scale=demo

mkdir -p mine/experiment
cat >mine/experiment/short_sbn.yaml <<EOF
# @package _global_
defaults:
  - sbn_vimco
model:
  groups: 2
EOF
spreadlab-prepare --config-dir mine experiment=short_sbn scale=demo
spreadlab --config-dir mine -m experiment=short_sbn scale=demo schedule.epochs=1 seed=0,1 \
    hydra/launcher=local

python - "$source" <<EOF
import pathlib, sys, spreadlab
runs = [spreadlab.load(path.parent) for path in sorted(pathlib.Path("runs").glob("*/result.json"))]
assert [run.sample(2).shape for run in runs] == 3 * [(2, 1, 28, 28)]
assert runs[1].model.groups == 2
assert spreadlab.pretrained("mnist_best").sample(2).shape == (2, 1, 28, 28)
assert bool(runs[0].record["provenance"]["commit"]) == (sys.argv[1] == "git")
print(f"Installed from {sys.argv[1]}: a run, a sweep and a user's own experiment work.")
EOF
