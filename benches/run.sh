#!/usr/bin/env bash
# Times `withstand run` beside Debian's `retry`, and measures its memory with 1 GiB piped through.
# It needs Debian's package retry.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --package withstand-cli
withstand=target/release/withstand

WITHSTAND_BINARY=$withstand cargo run --release --package withstand-benches -- "a command"

time head -c 1G /dev/zero |
  "$withstand" run -- sh -c 'cat; grep VmHWM "/proc/$PPID/status" >&2' |
  wc -c
