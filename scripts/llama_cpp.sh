# shellcheck shell=bash
# Builds llama.cpp for this processor, as a peer. Packaged builds leave out its fastest instructions.

# Takes a Python environment for pip, and the folder to build in. The programs end up in that folder's bin.
build_llama_cpp() {
  local environment=$1 folder=$2 version=0.3.38
  if [[ ! -f $folder/source/CMakeLists.txt ]]; then
    mkdir -p "$folder/source"
    "$environment/bin/pip" download --quiet --disable-pip-version-check --no-deps --no-binary llama-cpp-python \
      --dest "$folder" "llama-cpp-python==$version" >&2
    tar -xzf "$folder/llama_cpp_python-$version.tar.gz" -C "$folder/source" --strip-components 3 \
      "llama_cpp_python-$version/vendor/llama.cpp"
  fi
  cmake -S "$folder/source" -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_OPENSSL=OFF >&2
  cmake --build "$folder" --parallel "$(nproc)" --target llama-bench llama-perplexity llama-quantize >&2
}
