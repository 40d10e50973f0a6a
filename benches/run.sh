#!/usr/bin/env bash
# Times `withstand run` beside Debian's `retry`, and measures its memory with 1 GiB piped through.
# It needs Debian's packages hyperfine and retry.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --package withstand-cli
withstand=target/release/withstand

hyperfine --shell=none --warmup 100 --runs 2000 \
  "$withstand run -- true" "retry -- true" "true"

time head -c 1G /dev/zero |
  "$withstand" run -- sh -c 'cat; grep VmHWM "/proc/$PPID/status" >&2' |
  wc -c
