#!/bin/bash
# Runs perftest between stacks in network namespaces of their own, with Linux's
# default socket buffers, and prints the clients' total in MiB/s.
# Usage: unshare -rnm network.sh SENDERS SECONDS SHAPING PROGRAM [FLAG...]
# SHAPING is a tc queueing discipline for each direction of each link, or empty.
set -euo pipefail
senders=$1 seconds=$2 shaping=$3
shift 3
PATH=$PATH:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$work"' EXIT
cd "$work"
mount -t tmpfs none /run
ip link add switch mtu 4200 type bridge
ip link set switch up

for n in $(seq 0 "$senders"); do
	ip netns add "h$n"
	ip link add "p$n" mtu 4200 master switch up type veth peer name eth0 mtu 4200 netns "h$n"
	ip -n "h$n" address add "198.51.100.$((n + 1))/24" dev eth0
	ip -n "h$n" link set eth0 up
	# shellcheck disable=SC2086 # The discipline is several words.
	[[ -z $shaping ]] || tc qdisc add dev "p$n" root $shaping
	printf '[[device]]\nname = "vb0"\noptions = { wire = "udp", socket_buffer = "208KiB" }\nport = [{ address = "198.51.100.%d" }]\n' $((n + 1)) >"$n.toml"
	ip netns exec "h$n" verbena up -c "$n.toml" --socket "$work/$n" >/dev/null &
	verbena wait --socket "$work/$n" >/dev/null
done

on() { ip netns exec "h$1" verbena run --socket "$work/$1" -- "${@:2}"; }
running=()
for n in $(seq "$senders"); do
	on 0 "$@" -F -x 1 -D "$seconds" -p $((18000 + n)) >/dev/null &
	running+=($!)
	ip netns exec h0 verbena wait --socket "$work/0" --listen $((18000 + n))
done
for n in $(seq "$senders"); do
	on "$n" "$@" -F -x 1 -D "$seconds" -p $((18000 + n)) 198.51.100.1 >"$n.out" &
	running+=($!)
done
for pid in "${running[@]}"; do
	wait "$pid" || { cat ./*.out >&2; exit 1; }
done
awk '$1 ~ /^[0-9]+$/ && NF == 5 { total += $4 } END { print total }' ./*.out
for n in 0 1; do verbena counters --socket "$work/$n"; done >&2
