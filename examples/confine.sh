#!/bin/sh
# Runs a command in a network namespace whose only ways out are some of this machine's loopback ports.
#
#     examples/confine.sh "8420 8421" python agent.py
#
# Needs Linux with user namespaces, socat and iproute2. It confines the network, not the file system.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 'PORT...' COMMAND..." >&2; exit 2; }
command -v socat >/dev/null || { echo "$0: install socat first" >&2; exit 2; }

ports=$1
shift
sockets=$(mktemp -d)
relays=
trap 'kill $relays; rm -rf "$sockets"' EXIT
trap 'exit 130' INT TERM

# A Unix socket is a file, so it crosses the namespace's border where no packet does.
for port in $ports; do
    socat "UNIX-LISTEN:$sockets/$port,fork,backlog=128" "TCP:127.0.0.1:$port" &
    relays="$relays $!"
    until [ -S "$sockets/$port" ]; do kill -0 $!; sleep 0.05; done
done

# With a process namespace too, the inner relays end when the command does.
unshare --map-root-user --net --pid --kill-child --mount-proc sh -euc '
    ports=$1 sockets=$2
    shift 2
    ip link set lo up
    for port in $ports; do
        socat "TCP-LISTEN:$port,bind=127.0.0.1,fork,backlog=128" "UNIX-CONNECT:$sockets/$port" &
        until ss -Hltn "sport = $port" | grep -q .; do kill -0 $!; sleep 0.05; done
    done
    "$@"
' confine "$ports" "$sockets" "$@"
