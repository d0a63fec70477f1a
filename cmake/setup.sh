# shellcheck shell=bash
# The set-up that samples/demo.sh, tests/run.sh and .ci/run share. Source it; it enters the
# repository's root. A CUDA toolkit is used if there is one, and never installed.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# shellcheck disable=SC2034  # the scripts that source this use them
{
  build_packages=(
    build-essential cmake ninja-build pkg-config
    libavcodec-dev libavformat-dev libswscale-dev libboost-dev libcli11-dev libfmt-dev libhwy-dev
    librandom123-dev libstb-dev libturbojpeg0-dev libxxhash-dev libyaml-cpp-dev libzip-dev
    libexif-dev libheif-dev libpng-dev libtiff-dev libutf8proc-dev libwebp-dev nlohmann-json3-dev
    python3-dev python3-venv
  )
  test_packages=(
    doctest-dev librapidcheck-dev ffmpeg openmpi-bin
    python3-aiohttp python3-numpy python3-pil python3-psutil python3-pytest python3-websocket
  )
  # Ubuntu has Chromium only as a snap. There, set WORLDGEN_WAIVE=browser.
  if grep -qsx ID=debian /etc/os-release; then
    test_packages+=(chromium chromium-driver fonts-dejavu-core nginx-light python3-selenium)
  fi
  packaging_packages=(dpkg-dev file)
  portable_packages=(dpkg-dev nasm libvpx-dev libx264-dev zlib1g-dev)
  # Versions before 22 also check the system's headers, which takes over twice as long.
  clang_tidy='clang-tidy'
  if grep -qsx ID=debian /etc/os-release; then clang_tidy='clang-tidy-22'; fi
  lint_packages=(clang-format "$clang_tidy" git python3-venv shellcheck)
}

# The C++ compiler takes up to 1 GB a job, and the CUDA compiler more.
default_jobs() {
  awk -v cores="$(nproc)" '/^MemAvailable/ {
    fit = int($2 / 1500000); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo
}
JOBS=${JOBS:-$(default_jobs)}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Installs those of the packages that are missing, so that a second run needs no root.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. The build needs: $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do
    # shellcheck disable=SC2016  # dpkg-query expands it
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}"
  # One unreachable third-party source should not stop the rest.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# python_environment FOLDER REQUIREMENTS. It is made again only when the requirements change.
python_environment() {
  local folder=$1 requirements=$2
  if cmp -s "$requirements" "$folder/requirements.txt"; then return; fi
  echo "Installing $requirements into $folder"
  /usr/bin/python3 -m venv --clear "$folder" &&
    "$folder/bin/pip" install -q --no-compile -r "$requirements" &&
    cp "$requirements" "$folder/requirements.txt"
}

# Where apps/python/CMakeLists.txt looks for it.
install_nanobind() { python_environment .cache/nanobind apps/python/requirements.txt; }

# configure PRESET FOLDER [OPTIONS...]. A folder that exists keeps its generator.
configure() {
  local preset=$1 folder=$2 generator=Ninja
  shift 2
  if [[ -e $folder/CMakeCache.txt ]]; then
    generator=$(sed -n 's/^CMAKE_GENERATOR:INTERNAL=//p' "$folder/CMakeCache.txt")
  fi
  cmake --preset "$preset" -B "$folder" -G "$generator" "$@" | sed '/^Preset\|^$\|^  [A-Z_]*=/d'
}
