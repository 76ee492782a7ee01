# Starts a monitor and an OSD that become the user ceph, puts an object and reads it back.
# Usage, as root in an empty directory: ceph.sh ADDRESS_OF_VB1
set -e
cluster=6f1a4c1e-5d0b-4a8e-9b57-0c2f3d4e5a6b osd=0b6e7c52-3f49-4d1a-8a63-9d8c7b6a5f40
export CEPH_CONF=$PWD/ceph.conf
cat >ceph.conf <<END
[global]
fsid = $cluster
mon host = v2:$1:3300
ms type = async+rdma
ms async rdma device name = vb1
ms async rdma gid idx = 1
ms async rdma receive buffers = 1024
ms async rdma receive queue len = 256
ms async rdma send buffers = 128
ms async rdma buffer size = 32768
ms async rdma polling us = 0
auth cluster required = none
auth service required = none
auth client required = none
run dir = $PWD
crash dir = $PWD
log file = $PWD/\$name.log
mon data = $PWD/mon
mon cluster log file = $PWD/cluster.log
mon data avail crit = 0
osd data = $PWD/osd
osd objectstore = memstore
osd pool default size = 1
[osd]
public addr = $1
[client]
ms async rdma device name = vb0
END
mkdir mon osd
chown -R ceph .
as_ceph='--setuser ceph --setgroup ceph'

monmaptool --create --addv a "[v2:$1:3300]" --fsid $cluster monmap
ceph-mon -i a --mkfs --monmap monmap $as_ceph
ceph-mon -i a -f $as_ceph &
daemons=$!
trap 'kill -KILL $daemons; wait' EXIT
ceph osd new $osd
ceph-osd -i 0 --mkfs --osd-uuid $osd $as_ceph
ceph-osd -i 0 -f $as_ceph &
daemons="$daemons $!"

ceph osd pool create pool 1
head -c 4M /dev/urandom >put
rados -p pool put object put
rados -p pool get object got
cmp put got
for pid in $daemons; do
	echo "$(cat /proc/$pid/comm) runs as user $(awk '/^Uid/ { print $3 }' /proc/$pid/status | xargs id -nu)"
done
