#!/bin/bash
# The life of the package under a real systemd. with_tools.py runs this in a virtual machine that has no network.
set -euxo pipefail
cd /opt/check

# "set -e" passes over a command that has "!" before it.
fails() { if "$@"; then return 1; fi; }
soon() {
  for _ in {1..60}; do
    "$@" && return
    sleep 1
  done
  return 1
}
pid() { systemctl show --value --property MainPID warren; }
logged() { journalctl --unit warren | grep "$1"; }
metric() { curl -sf http://127.0.0.1:15672/metrics | awk -v name="$1" '$1 == name { print $2 }'; }
has_message() { warren queues peek "$1" | grep 'paint the fence'; }
certify() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -CA ca.pem -CAkey ca.key -subj /CN=warren \
    -addext basicConstraints=CA:FALSE -addext 'subjectAltName=DNS:*.warren.test' -keyout key.pem -out chain.pem
  cat chain.pem key.pem | install -m 640 -g warren /dev/stdin /etc/warren/tls.pem
}
trap 'journalctl --unit warren --lines 40 --no-pager' ERR

: A first install starts nothing.
dpkg --install old.deb
fails systemctl is-active warren
[[ $(stat -c '%U %G %a' /etc/warren/warren.toml /var/lib/warren) == $'root warren 640\nwarren warren 700' ]]
systemd-analyze verify warren.service
systemctl enable --now warren
warren health --ready
curl -sf http://127.0.0.1:15672/ | grep '<title>'
[[ $(stat -c %U "/proc/$(pid)") == warren ]]
grep -P 'Seccomp:\t2' "/proc/$(pid)/status"
warren queues create jobs
warren pub --queue jobs --persistent 'paint the fence'

: The sandbox hides nothing that the broker measures.
[[ $(metric warren_open_files_limit) == 1048576 ]]
for name in open_files resident_memory_bytes disk_free_bytes; do
  (($(metric "warren_$name") > 0))
done
(($(metric warren_message_memory_limit_bytes) > 300000000))
systemctl set-property warren MemoryMax=500000000
systemctl restart warren
(($(metric warren_message_memory_limit_bytes) / 1000000 == 199))

: It comes back after a crash.
before=$(pid)
kill -KILL "$before"
soon has_message jobs
[[ $(pid) != "$before" ]]

: TLS, DNS, the authorities of the system, a low port and a reload.
dnsmasq --no-resolv --listen-address 127.0.0.1 --address /warren.test/127.0.0.1
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
cat ca.pem >>/etc/ssl/certs/ca-certificates.crt
certify
printf '%s\n' 'tls_certificate = "/etc/warren/tls.pem"' 'https = "127.0.0.1:443"' >>/etc/warren/warren.toml
mkdir /etc/systemd/system/warren.service.d
printf '%s\n' '[Service]' {CapabilityBoundingSet,AmbientCapabilities}=CAP_NET_BIND_SERVICE \
  >/etc/systemd/system/warren.service.d/port.conf
systemctl daemon-reload
systemctl restart warren
curl -sf https://a.warren.test/health
warren queues create moved
warren links set shovel move --file - <<<'{"src-uri": "amqp://", "src-queue": "jobs",
  "dest-uri": "amqps://guest:guest@a.warren.test", "dest-queue": "moved"}'
soon has_message moved
certify
systemctl reload warren
soon logged 'reloaded the certificates'

: An upgrade restarts it, and keeps settings and messages.
before=$(pid)
dpkg --install new.deb
[[ $(pid) != "$before" && $(stat -c '%G %a' /etc/warren/warren.toml) == 'warren 640' ]]
curl -sf https://a.warren.test/health
has_message moved

: Neither a removal nor a purge takes the messages.
dpkg --remove warren
fails curl -s http://127.0.0.1:15672/health
[[ -f /etc/warren/warren.toml ]]
dpkg --purge warren | grep 'kept in /var/lib/warren'
[[ ! -e /etc/warren/warren.toml && ! -L /etc/systemd/system/multi-user.target.wants/warren.service ]]
dpkg --install new.deb
systemctl start warren
has_message moved
systemctl stop warren
[[ $(systemctl show --value --property Result warren) == success ]]
runuser -u warren -- warren check --config /etc/warren/warren.toml | grep 'Messages: 1'

: As a node it starts before its peer, and finds it by name, with TLS.
find /var/lib/warren -mindepth 1 -delete
openssl rand -hex 32 | install -m 640 -g warren /dev/stdin /etc/warren/cluster-secret
cp ca.pem /etc/warren
cat >>/etc/warren/warren.toml <<END
node = "a"
cluster = "127.0.0.1:7001"
peer = ["a=a.warren.test:7001", "b=b.warren.test:7002"]
cluster_secret_file = "/etc/warren/cluster-secret"
cluster_tls_certificate = "/etc/warren/tls.pem"
cluster_tls_ca = "/etc/warren/ca.pem"
END
systemctl start warren
warren health
fails warren health --ready
warren serve --config /etc/warren/warren.toml --data-dir b --bind 127.0.0.2 --node b --cluster 127.0.0.1:7002 &
soon warren health --ready
soon warren queues create jobs
soon warren pub --queue jobs 'paint the fence'
soon has_message jobs
systemctl stop warren
[[ $(systemctl show --value --property Result warren) == success ]]

fails logged 'not permitted\|Permission denied\|Read-only\|panicked'
echo 'ALL' 'PASSED'
