#!/usr/bin/env bash
# Runs wrk against each proxy in turn, with the proxy alone on one core and wrk and the upstream on
# another. It needs Linux, and Debian's packages wrk, curl, iproute2, nginx-light, haproxy and caddy.
#
#   benches/proxy.sh           requests for each second of the proxy's CPU time, beside the peers
#   benches/proxy.sh memory    memory through a 1 GiB upload and MINUTES (10) with failing upstreams
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin
ulimit -n "$(ulimit -Hn)"

cargo build --release --package withstand-cli
withstand=$PWD/target/release/withstand
home=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$home"' EXIT
cd "$home"
declare -A port=([upstream]=18400 [withstand]=18401 [haproxy]=18402 [nginx]=18403 [caddy]=18404
  [flaky]=18405 [dead]=18406 [sink]=18407) pid
for each in "${port[@]}"; do
  if [ -n "$(ss -Hltn "sport = $each")" ]; then echo "port $each is taken" >&2 && exit 1; fi
done
upstream=127.0.0.1:${port[upstream]}

# Takes a name, a core and a command.
start() {
  taskset -c "$2" "${@:3}" >"$1.log" 2>&1 &
  pid[$1]=$!
  curl -so /dev/null --retry 10 --retry-connrefused "http://127.0.0.1:${port[$1]}/small"
}

# Takes a name, a core and the inside of the `http` block.
start_nginx() {
  cat >"$1.conf" <<CONF
daemon off; master_process off; pid $1.pid; error_log stderr crit;
events { worker_connections 8192; }
http {
  access_log off; keepalive_requests 1000000000; client_max_body_size 0;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  $3
}
CONF
  start "$1" "$2" nginx -p "$home" -e stderr -c "$1.conf"
}

resident() { awk -v field="$2:" '$1 == field { printf "%.1f", $2 / 1024 }' "/proc/${pid[$1]}/status"; }
ticks() { awk '{ print $14 + $15 }' "/proc/${pid[$1]}/stat"; }
load() { taskset -c 0 wrk -t1 -c"$3" -d"$4" --timeout 10s "http://127.0.0.1:${port[$1]}/$2"; }

# Takes a proxy, a path and the connections. Prints its requests for each second of CPU time.
measure() {
  local before report
  before=$(ticks "$1")
  report=$(load "$@" "${SECONDS_EACH:-3}s")
  if grep -E 'Non-2xx|Socket errors' <<<"$report" >&2; then echo "($1 had errors)" >&2; fi
  echo $(($(awk '/requests in/ { print $1 }' <<<"$report") * $(getconf CLK_TCK) / ($(ticks "$1") - before)))
}

speed() {
  start withstand 1 "$withstand" proxy --listen "${port[withstand]}" --upstream "http://$upstream"
  cat >haproxy.cfg <<CONF
global
  nbthread 1
  maxconn 4000
defaults
  mode http
  timeout connect 5s
  timeout client 30s
  timeout server 30s
  http-reuse always
listen proxy
  bind 127.0.0.1:${port[haproxy]}
  server upstream $upstream
CONF
  start haproxy 1 haproxy -db -f haproxy.cfg
  start_nginx nginx 1 "upstream up { server $upstream; keepalive 1000; keepalive_requests 1000000000; }
  server { listen 127.0.0.1:${port[nginx]} backlog=4096; proxy_http_version 1.1; proxy_set_header Connection '';
    proxy_max_temp_file_size 0; proxy_buffers 8 16k; location / { proxy_pass http://up; } }"
  cat >Caddyfile <<CONF
{
  admin off
  auto_https off
}
http://:${port[caddy]} {
  bind 127.0.0.1
  reverse_proxy $upstream {
    transport http {
      keepalive_idle_conns_per_host 1000
    }
  }
}
CONF
  start caddy 1 env HOME="$home" caddy run --config Caddyfile

  local proxies=(withstand haproxy nginx caddy) connections path proxy
  printf '%-28s' "requests a CPU-second (ours over theirs)"
  printf '%18s' "${proxies[@]}"
  echo
  for connections in 64 1000; do
    for path in small large; do
      rm -f ./*.rates
      for _ in $(seq "${ROUNDS:-5}"); do
        for proxy in "${proxies[@]}"; do measure "$proxy" $path $connections >>"$proxy.rates"; done
      done
      printf '%-40s' "$(stat -c %s $path) B, $connections connections"
      for proxy in "${proxies[@]}"; do
        sort -n "$proxy.rates" | awk '{ rates[NR] = $1 } END { print rates[int((NR + 1) / 2)] }'
      done | awk 'NR == 1 { ours = $1 } { printf "%11d (%.2f)", $1, ours / $1 }'
      echo "   peak $(resident withstand VmHWM) MiB"
    done
  done
}

memory() {
  cat >withstand.toml <<CONF
[proxy]
listen = ${port[withstand]}
route = [
  { upstreams = ["http://127.0.0.1:${port[flaky]}", "http://127.0.0.1:${port[dead]}"] },
  { path = "/upload", upstreams = ["http://127.0.0.1:${port[sink]}"] },
]
CONF
  start withstand 1 "$withstand" proxy --config withstand.toml
  echo "at rest: $(resident withstand VmRSS) MiB"
  head -c 1G /dev/zero | curl -sSfo /dev/null -w "%{size_upload} bytes sent; " -T - "http://127.0.0.1:${port[withstand]}/upload"
  echo "after a 1 GiB upload: peak $(resident withstand VmHWM) MiB"
  for minute in $(seq "${MINUTES:-10}"); do
    load withstand small 64 60s | awk '/requests in/ { printf "%d requests; ", $1 } /Non-2xx/ { printf "%d failed; ", $NF }'
    echo "minute $minute: $(resident withstand VmRSS) MiB, $(find "/proc/${pid[withstand]}/fd" -type l | wc -l) descriptors"
  done
}

printf 'Hello, world' >small
head -c 100K /dev/urandom >large
# The flaky upstream answers a tenth of its requests with 503, and drops another tenth. Only a
# location that passes its request on makes nginx read an upload to its end.
start_nginx upstream 0 "sendfile on; open_file_cache max=4; root $home;
  split_clients \$request_id \$fate { 10% busy; 10% drop; * fine; }
  server { listen $upstream backlog=4096; }
  server { listen 127.0.0.1:${port[flaky]}; if (\$fate = busy) { return 503; } if (\$fate = drop) { return 444; } }
  server { listen 127.0.0.1:${port[sink]}; location / { proxy_method GET; proxy_pass_request_body off;
    proxy_set_header Content-Length ''; rewrite ^ /small break; proxy_pass http://$upstream; } }"
case ${1:-speed} in
  speed) speed ;;
  memory) memory ;;
  *) echo "usage: $0 [speed | memory]" >&2 && exit 2 ;;
esac
