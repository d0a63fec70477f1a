#!/usr/bin/env bash
# Runs the README's two commands on a bare Debian, as a user who is not root but has sudo. Then it
# makes the .deb there, and installs that on a Debian that has never had a compiler.
# Usage: tests/package/bare.sh [ARGUMENTS OF tests/run.sh...]
# DEBIAN_SUITE (default bookworm) and DEBIAN_MIRROR go to debootstrap. It needs root or sudo.
# With CMAKE_CXX_COMPILER_LAUNCHER=ccache, the root gets ccache and a copy of this machine's cache.
set -euo pipefail

script=$(realpath "${BASH_SOURCE[0]}")
# shellcheck source=cmake/setup.sh
source "$(dirname "$script")/../../cmake/setup.sh"

# LANG is part of ccache's keys.
passed_on=(JOBS CXXFLAGS LANG PIP_INDEX_URL http_proxy https_proxy no_proxy)

# Its mounts and processes stay in namespaces of its own, and end with it.
if [[ $$ != 1 ]]; then
  install_packages debootstrap git
  mkdir -p build-bare
  git ls-files -z >build-bare/files
  settings=()
  for name in DEBIAN_SUITE DEBIAN_MIRROR "${passed_on[@]}"; do
    if [[ -v $name ]]; then settings+=("$name=${!name}"); fi
  done
  if [[ ${CMAKE_CXX_COMPILER_LAUNCHER-} == ccache ]]; then
    settings+=("SEED_CACHE=$(ccache -k cache_dir)" "CCACHE_SLOPPINESS=$(ccache -k sloppiness)")
  fi
  as_root env "${settings[@]}" unshare --mount --pid --kill-child "$script" "$@"
  exit
fi
trap 'exit 130' INT TERM # process 1 would ignore them

clean=$PWD/build-bare/clean
root=$PWD/build-bare/root
home=/home/tester
environment=("HOME=$home" PATH=/usr/local/bin:/usr/bin:/bin)
for name in "${passed_on[@]}"; do
  if [[ -v $name ]]; then environment+=("$name=${!name}"); fi
done

# inside ROOT COMMAND...: as the user, in the home folder. The mounts last only for the command.
inside() {
  # shellcheck disable=SC2016  # the inner shell expands these
  unshare --mount sh -ec 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"
    mount --rbind /sys "$0/sys"; exec chroot --userspec=tester "$0" "$@"' \
    "$1" /usr/bin/env -i -C $home "${environment[@]}" "${@:2}"
}

make_clean_root() {
  debootstrap --variant=minbase --include=sudo "${DEBIAN_SUITE:-bookworm}" "$clean" \
    ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >build-bare/debootstrap.log
  chroot "$clean" /usr/sbin/useradd --create-home tester
  printf '%s\n' 'tester ALL=(ALL) NOPASSWD: ALL' \
    'Defaults env_keep += "http_proxy https_proxy no_proxy"' >"$clean/etc/sudoers.d/tester"
  # It reaches the network as this machine does, and trusts the same authorities.
  cp /etc/hosts /etc/resolv.conf "$clean/etc/"
  if [[ -d /usr/local/share/ca-certificates ]]; then
    cp -rL /usr/local/share/ca-certificates "$clean/usr/local/share/"
  fi
}

# A copy, so that nothing done in the root changes this machine's cache.
seed_compiler_cache() {
  inside "$root" sudo apt-get install -y -qq --no-install-recommends ccache >/dev/null
  cp -r "$SEED_CACHE" "$root$home/ccache"
  environment+=(CMAKE_CXX_COMPILER_LAUNCHER=ccache "CCACHE_DIR=$home/ccache" "CCACHE_BASEDIR=$home"
    CCACHE_NOHASHDIR=1 "CCACHE_SLOPPINESS=$CCACHE_SLOPPINESS")
}

remove_roots() { rm -rf --one-file-system "$clean" "$root"; }

echo "== A bare Debian in $root"
remove_roots
make_clean_root
cp -a "$clean" "$root"
mkdir "$root$home/worldgen"
tar -c --null --ignore-failed-read -T build-bare/files | tar -x -C "$root$home/worldgen"
if [[ -v SEED_CACHE ]]; then seed_compiler_cache; fi
chroot "$root" chown -R tester: $home

echo "== samples/demo.sh"
inside "$root" sh -ec 'cd worldgen; samples/demo.sh; test -s out.mp4'
echo "== tests/run.sh"
inside "$root" env -C worldgen tests/run.sh "$@"

echo "== The .deb"
inside "$root" sudo apt-get install -y -qq --no-install-recommends "${packaging_packages[@]}" >/dev/null
inside "$root" cmake --build worldgen/build --target package
cp "$root$home"/worldgen/build/worldgen_*.deb "$clean/tmp/worldgen.deb"
inside "$clean" sudo DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends /tmp/worldgen.deb >/dev/null
inside "$clean" sh -ec 'worldgen --frames 60; test -s out.mp4; worldgen --config room --frames 2'
inside "$clean" sudo dpkg --purge worldgen
inside "$clean" sh -ec '! ls -d /usr/bin/worldgen /usr/share/worldgen 2>/dev/null | grep .'

remove_roots
echo "A bare Debian passed"
