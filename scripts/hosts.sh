# shellcheck shell=bash
# Makes hosts on this machine: network namespaces, each with a name of its own and one link to a switch. They reach nothing
# but each other, and go when the script ends. It needs root.

subnet=192.0.2

# Takes the number of hosts, and each link's rate in either direction as tc writes it, or nothing for no limit.
make_hosts() {
  host_count=$1
  local rate=$2 n
  ((EUID == 0)) || die "It needs root, to make network namespaces."
  if ! [[ $host_count =~ ^[1-9][0-9]*$ ]] || ((host_count > 250)); then die "The hosts must number from 1 to 250."; fi
  install_missing iproute2
  namespace=gshard-$$
  scratch=$(mktemp -d)
  trap remove_hosts EXIT
  ip netns add "$namespace-switch"
  ip -n "$namespace-switch" link add switch up type bridge
  echo "127.0.0.1 localhost" >"$scratch/hosts"
  for ((n = 1; n <= host_count; n++)); do
    ip netns add "$namespace-host$n"
    ip link add eth0 netns "$namespace-host$n" mtu 9000 type veth peer name "port$n" netns "$namespace-switch" mtu 9000
    ip -n "$namespace-switch" link set "port$n" master switch up
    ip -n "$namespace-host$n" address add "$subnet.$n/24" dev eth0
    ip -n "$namespace-host$n" link set eth0 up
    ip -n "$namespace-host$n" link set lo up
    echo "$subnet.$n host$n" >>"$scratch/hosts"
    [[ -n $rate ]] || continue
    tc -n "$namespace-host$n" qdisc add dev eth0 root tbf rate "$rate" burst 256kb latency 50ms
    tc -n "$namespace-switch" qdisc add dev "port$n" root tbf rate "$rate" burst 256kb latency 50ms
  done

  # In place of ssh: its options, a host, and a command for a shell.
  cat >"$scratch/enter" <<SCRIPT
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1
shift
exec ip netns exec "$namespace-\$host" unshare --uts sh -c "hostname \$host; mount --bind $scratch/hosts /etc/hosts; \$*"
SCRIPT
  chmod +x "$scratch/enter"
}

remove_hosts() {
  local name
  for name in $(ip netns list | grep -o "^$namespace-[a-z0-9]*"); do
    ip netns pids "$name" | xargs --no-run-if-empty kill -KILL 2>/dev/null || true
    ip netns delete "$name"
  done
  rm -rf "$scratch"
}

# Takes a host's number, and a command with its arguments.
on_host() {
  local n=$1
  shift
  # shellcheck disable=SC2016
  ip netns exec "$namespace-host$n" unshare --uts \
    sh -c 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"' sh "host$n" "$scratch/hosts" "$@"
}

# Takes a host's number, and tx or rx. Headers count too.
bytes_on_link() { ip netns exec "$namespace-host$1" cat "/sys/class/net/eth0/statistics/$2_bytes"; }
