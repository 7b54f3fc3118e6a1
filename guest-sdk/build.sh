#!/bin/bash
# Builds the test guest, with a pinned toolchain that it installs under .tools/ (it needs micromamba).
#
#   build.sh           builds .tools/guests/probe.wasm
#   build.sh --check   the same, but fails on rustfmt or clippy findings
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

unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
export PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=$root/.tools/guest-target
flags=(--quiet --locked --release --target "$target" --package probe)

cargo build "${flags[@]}"
install -D -m 644 "$CARGO_TARGET_DIR/$target/release/probe.wasm" "$root/.tools/guests/probe.wasm"

if $check; then
  cargo-fmt --all --check
  cargo-clippy clippy "${flags[@]}" -- --deny warnings
  # The SDK can also do without the standard library.
  cargo-clippy clippy "${flags[@]/probe/wavegate-guest}" --no-default-features -- --deny warnings
fi
