#!/bin/bash
# Builds the runner and the test guest, with a pinned toolchain that it installs under .tools/ (it needs micromamba).
#
#   build.sh           builds both, and updates the runner that the gateway embeds
#   build.sh --check   the same, but fails if that runner is stale, or on rustfmt or clippy findings
#
# The test guest lands in .tools/guests/probe.wasm.
set -euo pipefail
cd "$(dirname "$0")"
root=$(dirname "$PWD")

case ${1:-} in
  "") check=false ;;
  --check) check=true ;;
  *) echo "usage: $0 [--check]" >&2; exit 2 ;;
esac

version=1.96.0
target=wasm32-unknown-unknown
toolchain=$root/.tools/guest-rust-$version
if [[ ! -x $toolchain/bin/cargo ]]; then
  micromamba create --yes --quiet --no-deps --root-prefix "$root/.tools/mamba" --prefix "$toolchain" \
    --override-channels --channel conda-forge \
    rust=$version "rust-std-$(uname -m)-unknown-linux-gnu=$version" rust-std-$target=$version
fi

# The runner's bytes must depend on the sources alone, not on the caller's settings or paths.
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
export PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=$root/.tools/guest-target
remap="'--remap-path-prefix=$root=.', '--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo'"
flags=(--quiet --locked --release --target "$target" --config "target.$target.rustflags = [$remap]")
built=$CARGO_TARGET_DIR/$target/release

# The runner is built alone, since the test guest would turn on the SDK's `std` feature.
cargo build "${flags[@]}" --package runner
cargo build "${flags[@]}" --package probe
install -D -m 644 "$built/probe.wasm" "$root/.tools/guests/probe.wasm"

embedded=$root/gateway/sandbox/runner.wasm
if ! $check; then
  install -m 644 "$built/runner.wasm" "$embedded"
  exit
fi
cmp "$built/runner.wasm" "$embedded" || { echo "the runner is stale: run $0" >&2; exit 1; }
cargo-fmt --all --check
cargo-clippy clippy "${flags[@]}" --package runner -- --deny warnings
cargo-clippy clippy "${flags[@]}" --package probe -- --deny warnings
