# shellcheck shell=bash
# Set-up shared by the scripts. All that it prints goes to standard error, which leaves standard output to results.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(
  g++ cmake make ninja-build libeigen3-dev libtbb-dev librandom123-dev libopenmpi-dev openmpi-bin libdnnl-dev
  libopenblas-openmp-dev doctest-dev libbenchmark-dev libcli11-dev nlohmann-json3-dev libxxhash-dev libutfcpp-dev
  libsentencepiece-dev libstb-dev libpcre2-dev libutf8proc-dev libdlpack-dev python3 git
)

die() {
  echo "$1" >&2
  exit 1
}

install_missing() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. These packages, or their like, are needed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2 </dev/null
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# Builds the named targets into build/.
build() {
  install_missing "${build_packages[@]}"
  [[ -f $root/build/build.ninja ]] || cmake -S "$root" --preset release >&2 </dev/null
  cmake --build "$root/build" --parallel "$(nproc)" --target "$@" >&2 </dev/null
}

# Makes a Python environment in the folder $1 with the pip arguments that follow, unless it already has them.
python_environment() {
  local folder=$1
  shift
  [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
  install_missing python3-venv
  echo "Installing with pip into $folder: $*" >&2
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
  echo "$*" >"$folder/installed"
}
