# shellcheck shell=bash
# A root of Debian unstable, which has a current Kokkos and needs a newer glibc than stable's.

sid=${GSHARD_SID_ROOT:-/var/tmp/gshard-sid}

install_in_sid() {
  "${in_sid[@]}" dpkg --status "$@" >/dev/null 2>&1 && return
  echo "Installing into $sid: $*" >&2
  "${in_sid[@]}" apt-get update -qq >&2
  "${in_sid[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

# For packages whose libraries are gigabytes, and are not needed to compile.
unpack_headers_in_sid() {
  for package in "$@"; do
    [[ -d $sid/opt/headers/usr/share/doc/$package ]] && continue
    "${in_sid[@]}" sh -c "cd /tmp && apt-get download -qq $package && dpkg -x ${package}_*.deb /opt/headers" >&2
  done
}

configure_in_sid() {
  "${in_sid[@]}" cmake -S "$1" -B "$2" -G Ninja -DCMAKE_BUILD_TYPE=Release "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG" "${@:3}"
}

# Takes the script's arguments, to start it again as root if need be.
# Sets in_sid to a prefix that runs a command in the root, with the checkout at /gshard and $scratch at its own path.
# The mounts are private to that command, so none is left behind.
# shellcheck disable=SC2154,SC2016  # the caller sets root, and the inner shell expands its own arguments
prepare_sid() {
  ((EUID == 0)) || exec sudo --preserve-env=GSHARD_SID_ROOT env PATH="$PATH" "$0" "$@"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  if [[ ! -f $sid/bootstrapped ]]; then
    install_missing debootstrap
    apt-get update -qq >&2
    local mirror
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    debootstrap --variant=minbase sid "$sid" "${mirror:-http://deb.debian.org/debian}" >&2
    # Unstable's index expires within days, and a caching mirror's may be older. Its signature is still checked.
    echo 'Acquire::Check-Valid-Until "false";' >"$sid/etc/apt/apt.conf.d/50cached-mirror"
    touch "$sid/bootstrapped"
  fi
  cp /etc/resolv.conf /etc/hosts "$sid/etc/"
  in_sid=(unshare --mount sh -ec '
    mkdir -p "$0/gshard" && mount --bind "$1" "$0/gshard"
    mount -t tmpfs none "$0/tmp" && mkdir -p "$0$2" && mount --bind "$2" "$0$2"
    for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
    shift 2
    exec chroot "$0" env -u CUDA_PATH -u CUDA_HOME -u CMAKE_CXX_COMPILER_LAUNCHER \
      PATH=/usr/sbin:/usr/bin LC_ALL=C TMPDIR=/tmp "$@"' "$sid" "$root" "$scratch")
  install_in_sid "${build_packages[@]}" libkokkos-dev
  # The package's CMake files name two archives that it leaves out. Those parts are all headers, so they are empty.
  "${in_sid[@]}" sh -c 'cd "/usr/lib/$(gcc -print-multiarch)" && ar rc libkokkosalgorithms.a && ar rc libkokkossimd.a'
}
