# Runs in a machine's new namespaces, under busybox. Its arguments are mounts: ro or rw, our directory, and the machine's.
mount --make-rprivate /
hierarchies=
for cgroup in $cgroups; do
	mkdir "${cgroup#*:}"
	echo 0 >"${cgroup#*:}/cgroup.procs"
	hierarchies="$hierarchies ${cgroup%%:*}"
done

hostname "$name"
ip link set lo up
ip link set eth0 address "$mac" up
for address in $addresses; do ip address add "$address$prefix" dev eth0; done
ip route add default via "$router"
echo 1 >/proc/sys/net/ipv4/ip_forward

# The new root covers the directory that it is copied from, which stays open as ours.
root=$files
cd "$files"
mount -t tmpfs -o mode=755 root "$root"
cp -a . "$root"
cd "$root"
mkdir -p usr proc sys dev run tmp etc old busybox
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
set -- ro "$system/usr" /usr "$@"
while [ $# -gt 0 ]; do
	mkdir -p ".$3"
	mount -o bind "$2" ".$3"
	mount -o "remount,bind,$1" ".$3"
	shift 3
done

mount -t tmpfs -o mode=755 dev dev
for device in null:3 zero:5 full:7 random:8 urandom:9; do mknod -m 666 "dev/${device%:*}" c 1 "${device#*:}"; done
ln -s null dev/kmsg
mount -t sysfs -o ro sys sys
mount -t tmpfs cgroups sys/fs/cgroup
mount -t proc proc proc

# Only the settings of the network are the machine's own. The others cannot be written, and some show what kops would have set.
mount -o bind proc/sys proc/sys
mount -o bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
mkdir run/sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	path=${setting%=*}
	echo "${setting#*=}" >"run/sysctl/${path##*/}"
	mount -o bind "run/sysctl/${path##*/}" "proc/sys/$path"
done

pivot_root . old
cd /
umount -l /old
mount --make-rshared /
/usr/bin/busybox --install -s /busybox
exec env -i PATH=/local/bin:/usr/sbin:/usr/bin:/busybox hierarchies="$hierarchies" /usr/bin/unshare --cgroup /usr/bin/dash -ec '
	for controllers in $hierarchies; do
		dir=/sys/fs/cgroup/${controllers#name=}
		mkdir "$dir"
		case $controllers in name=*) controllers=none,$controllers ;; esac
		mount -t cgroup -o "$controllers" cgroup "$dir"
	done
	/start &
	# Unlike read, waiting for a child also reaps the orphans.
	cat
	exit'
