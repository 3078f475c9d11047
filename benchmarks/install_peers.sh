#!/usr/bin/env bash
# Installs the losses that elocute is compared with into the environment named by $1.
# They get their own because torchaudio's wheels load only beside the torch they were built for.
set -euo pipefail
environment=$(realpath -m "$1")
"${PYTHON:-python3}" -m venv "$environment"
export PATH="$environment/bin:$PATH"
pip install --quiet torch==2.11.0 torchaudio==2.11.0 -e "$(dirname "$0")/.." matplotlib pytest pybind11 setuptools wheel

# fast_rnnt ships as source, and its build would download an old pybind11: point it at ours.
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
pip download --quiet --no-deps --no-build-isolation --dest "$source" fast_rnnt==1.3
tar -xzf "$source"/*.tar.gz --strip-components=1 -C "$source"
echo 'find_package(pybind11 CONFIG REQUIRED)' >"$source/cmake/pybind11.cmake"
# The CPU kernels need no CUDA toolkit, though torch's own CMake package would ask for one.
cat >"$source/cmake/torch.cmake" <<EOF
set(TORCH_DIR $(python -c 'import torch; print(torch.__path__[0])'))
include_directories(\${TORCH_DIR}/include \${TORCH_DIR}/include/torch/csrc/api/include)
set(TORCH_LIBRARIES \${TORCH_DIR}/lib/libtorch_cpu.so \${TORCH_DIR}/lib/libc10.so)
EOF
FT_MAKE_ARGS=-j2 FT_CMAKE_ARGS="-DCMAKE_BUILD_TYPE=Release -DFT_BUILD_TESTS=OFF -DFT_WITH_CUDA=OFF \
-DCMAKE_CXX_STANDARD=20 -Dpybind11_DIR=$(python -m pybind11 --cmakedir)" \
    pip install --quiet --no-deps --no-build-isolation "$source"
